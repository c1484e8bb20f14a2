"""A folder, local or remote, and calls to it that cannot hang the caller."""

import os
import posixpath
import threading
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from .._trouble import Trouble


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

    def create(self) -> Any:
        """Open the remote file at this location for writing."""
        if self.remote.type_name not in ("s3", "gcs"):  # these have no real folders
            self.remote.create_dir(posixpath.dirname(self.path))
        return self.remote.open_output_stream(self.path, compression=None)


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


def run_bounded(jobs: list[Callable[[], None]], patience: float) -> Exception | None:
    """Run jobs in a few threads, giving up when none has succeeded for `patience` seconds.

    Gives the first error, if any. The threads are daemons, unlike those of `concurrent.futures`,
    so that one stuck in a dead store does not keep the process from exiting.
    """
    waiting = deque(jobs)
    errors: list[Exception] = []
    progress = threading.Event()
    finished: list[None] = []

    def work() -> None:
        while True:
            try:
                job = waiting.popleft()
            except IndexError:
                finished.append(None)
                progress.set()
                return
            try:
                job()
                progress.set()
            except Exception as error:  # pyarrow and fsspec raise many kinds
                errors.append(error)

    threads = [threading.Thread(target=work, name="multistep-io", daemon=True) for _ in jobs[:8]]
    for thread in threads:
        thread.start()
    while len(finished) < len(threads):
        if not progress.wait(patience):
            waiting.clear()
            return errors[0] if errors else TimeoutError(f"no answer in {patience:.0f} s")
        progress.clear()
    for thread in threads:
        thread.join()
    return errors[0] if errors else None
