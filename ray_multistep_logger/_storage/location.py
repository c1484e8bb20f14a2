"""A file or folder, on this machine or in any store that pyarrow can reach."""

import os
import posixpath
import re
from contextlib import suppress
from typing import Any, NamedTuple

from .._trouble import Trouble

# Stores without folders, where an object appears whole or not at all. Some clients take an append
# to one for a replacement.
_OBJECT_STORE = re.compile(r"\b(s3a?|gcs|gs|abfss?|az|oss)\b")


class Location(NamedTuple):
    path: str
    remote: Any = None  # a pyarrow file system, or None for this machine's

    @classmethod
    def on(cls, filesystem: Any, path: str) -> "Location":
        if filesystem is None or filesystem.type_name == "local":
            return cls(os.path.abspath(path))
        return cls(path.rstrip("/"), filesystem)

    @classmethod
    def parse(cls, path_or_uri: str) -> "Location":
        if "://" not in path_or_uri:
            return cls(path_or_uri)
        from pyarrow.fs import FileSystem

        return cls.on(*FileSystem.from_uri(path_or_uri))

    def child(self, name: str) -> "Location":
        return self._replace(path=posixpath.join(self.path, name)) if name else self

    def parent(self) -> "Location":
        return self._replace(path=posixpath.dirname(self.path.replace(os.sep, "/")))

    def name(self) -> str:
        return posixpath.basename(self.path.replace(os.sep, "/"))

    def filesystem(self) -> Any:
        from pyarrow.fs import LocalFileSystem

        return LocalFileSystem() if self.remote is None else self.remote

    def names(self) -> list[str]:
        """List the folder, which need not exist."""
        if self.remote is None:
            return os.listdir(self.path) if os.path.isdir(self.path) else []
        from pyarrow.fs import FileSelector

        selector = FileSelector(self.path, allow_not_found=True)
        return [info.base_name for info in self.remote.get_file_info(selector)]

    def is_object_store(self) -> bool:
        filesystem = self.remote
        while hasattr(filesystem, "base_fs"):
            filesystem = filesystem.base_fs
        return filesystem is not None and bool(_OBJECT_STORE.search(filesystem.type_name))

    def size(self) -> int:
        """Give 0 for a file that does not exist."""
        with suppress(FileNotFoundError):
            if self.remote is None:
                return os.stat(self.path).st_size
            return int(self.remote.get_file_info(self.path).size or 0)
        return 0

    def read(self) -> bytes:
        """Give nothing for a file that does not exist."""
        with suppress(FileNotFoundError), self.filesystem().open_input_stream(self.path, None) as f:
            return bytes(f.read())
        return b""

    def make_parent(self) -> None:
        if self.remote is None:
            os.makedirs(os.path.dirname(self.path), exist_ok=True)
        elif not self.is_object_store():
            self.remote.create_dir(posixpath.dirname(self.path))

    def append(self, *parts: bytes) -> None:
        """Raise `NotImplementedError` if the store cannot."""
        if self.remote is None:
            with open(self.path, "ab") as file:
                file.writelines(parts)
        else:
            with self.remote.open_append_stream(self.path, None) as file:
                file.write(b"".join(parts))

    def put(self, data: bytes) -> None:
        self.make_parent()
        with self.filesystem().open_output_stream(self.path, None) as file:
            file.write(data)

    def delete(self) -> None:
        with suppress(FileNotFoundError):
            self.filesystem().delete_file(self.path)


def absolute(path_or_uri: object, name: str) -> str:
    """Check a user's path or URI, and make it independent of the working directory."""
    text = os.fspath(path_or_uri) if isinstance(path_or_uri, os.PathLike) else path_or_uri
    if not isinstance(text, str):
        raise TypeError(f"{name} must be a path or a URI, got {type(path_or_uri).__name__}")
    if not text or "\0" in text:
        raise ValueError(f"{name} must be a path or a URI, got {text!r}")
    if "://" not in text:
        return os.path.abspath(os.path.expanduser(text))
    try:
        Location.parse(text)
    except (ValueError, OSError) as error:
        raise ValueError(f"{name} is not a URI that pyarrow can open: {error}") from None
    return text


def open_log_dir(log_dir: str | None, trouble: Trouble) -> Location | None:
    """Opening a URI may need the network, which need not work as it did when it was checked."""
    try:
        return Location.parse(log_dir) if log_dir else None
    except (ValueError, OSError) as error:
        trouble.warn_once(
            "log_dir", f"cannot open log_dir: {error}. The events go where they would without it."
        )
        return None
