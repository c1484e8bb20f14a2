"""File systems that behave, and misbehave, as real ones do, over a local folder."""

import errno
import io
import random
import threading
import time
from pathlib import Path

import fsspec.implementations.local
from pyarrow import fs

from ray_multistep_logger._files.location import Location

AZURE_KEY = "bWFkZS11cA=="  # "made-up"
KINDS = ("appends", "objects", "appends to what exists", "refuses appends", "append replaces")


class Unreliable(fsspec.implementations.local.LocalFileSystem):
    """Fails that share of its writes: before, in the middle of, or after the work.

    As "objects" it is named like S3, cannot append, and a file appears whole or not at all. Every
    other kind has a name that nobody knows, and empties a file when that is opened for writing.
    """

    cachable = False

    def __init__(self, kind="appends", *, faults=0.0, seed=0, delay=0.0):
        super().__init__()
        assert kind in KINDS
        self.kind, self.faults, self.delay = kind, faults, delay
        self.protocol = "s3" if kind == "objects" else "unknown"
        self.random = random.Random(seed)
        self.awake = threading.Event()
        self.awake.set()
        self.written, self.shrunk = 0, []

    def at(self, path):
        return Location(str(path), fs.PyFileSystem(fs.FSSpecHandler(self)))

    def info(self, path, **options):
        time.sleep(self.delay)
        return super().info(path, **options)

    def rm(self, path, **options):
        self.awake.wait()
        time.sleep(self.delay)
        return super().rm(path, **options)

    def _open(self, path, mode="rb", **options):
        time.sleep(self.delay)
        if mode == "rb":
            return super()._open(path, mode)
        if mode == "ab" and self.kind in ("objects", "refuses appends"):
            raise NotImplementedError if self.kind == "objects" else PermissionError(path)
        if mode == "ab" and self.kind == "appends to what exists" and not Path(path).exists():
            raise FileNotFoundError(path)
        return _File(self, Path(path), "wb" if self.kind == "append replaces" else mode)


class _File(io.BytesIO):
    def __init__(self, store, path, mode):
        super().__init__()
        self._store, self._path, self.mode = store, path, mode

    def write(self, data):
        store, path, data = self._store, self._path, bytes(data)
        store.awake.wait()
        failing, tears = store.random.random() < store.faults, store.kind != "objects"
        cuts = [0, len(data)] + [store.random.randrange(len(data) + 1)] * 3 * tears
        size = store.random.choice(cuts) if failing else len(data)
        if size or tears:
            if not tears:
                path.parent.mkdir(parents=True, exist_ok=True)
            rewrites = self.mode == "wb" and "tfevents" in path.name and path.exists()
            if rewrites and not data.startswith(path.read_bytes()):
                store.shrunk.append(path)
            with path.open(self.mode) as file:
                store.written += file.write(data[:size])
        if failing:
            raise OSError("on purpose")
        return size


def mounted(write):
    """Wrap `Location._write` for a bucket that is mounted: a local path that refuses appends."""

    def refusing(file, mode, parts):
        if mode == "ab":
            raise OSError(errno.EPERM, "Operation not permitted", file.path)
        write(file, mode, parts)

    return refusing


def open_store(kind, place):
    """Give a location. `place` is a folder, or the address of an emulator."""
    if kind in KINDS:
        return Unreliable(kind).at(place)
    if kind == "azure":
        hosts = {
            f"{api}_storage_authority": place.removeprefix("http://") for api in ("blob", "dfs")
        }
        schemes = {f"{api}_storage_scheme": "http" for api in ("blob", "dfs")}
        filesystem = fs.AzureFileSystem("account", account_key=AZURE_KEY, **hosts, **schemes)
        return Location("container/run", filesystem)
    return Location.parse(place)


def download(location, folder):
    filesystem = location.remote or fs.LocalFileSystem()
    for info in filesystem.get_file_info(fs.FileSelector(location.path, recursive=True)):
        if info.is_file:
            target = Path(folder, info.path.removeprefix(location.path + "/"))
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(filesystem.open_input_stream(info.path).read())
    return Path(folder)
