"""Writers that release 0.1 pickled name this class here."""

from .._writer.target import Target

__all__ = ["Target"]
