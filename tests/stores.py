"""File systems that misbehave as real ones do, over a local folder."""

import io
import random
import threading
import time
from pathlib import Path

import fsspec.implementations.local
from pyarrow import fs

from ray_multistep_logger._storage.location import Location


class Unreliable(fsspec.implementations.local.LocalFileSystem):
    """Fails that share of its writes: before, in the middle of, or after the work.

    As `objects`, it cannot append, and a file appears whole or not at all.
    """

    cachable = False

    def __init__(self, *, objects=False, faults=0.0, seed=0, delay=0.0):
        super().__init__()
        self.objects, self.faults, self.delay = objects, faults, delay
        self.random = random.Random(seed)
        self.awake = threading.Event()
        self.awake.set()
        self.written, self.shrunk = 0, []

    def at(self, path):
        return Location(str(path), fs.PyFileSystem(fs.FSSpecHandler(self)))

    def _open(self, path, mode="rb", **options):
        if mode == "ab" and self.objects:
            raise NotImplementedError
        time.sleep(self.delay)
        return super()._open(path, mode) if mode == "rb" else _File(self, Path(path), mode)


class _File(io.BytesIO):
    def __init__(self, store, path, mode):
        super().__init__()
        self._store, self._path, self.mode = store, path, mode

    def write(self, data):
        store, path, data = self._store, self._path, bytes(data)
        store.awake.wait()
        failing = store.random.random() < store.faults
        cuts = [0, len(data)] + [store.random.randrange(len(data) + 1)] * 3 * (self.mode == "ab")
        size = store.random.choice(cuts) if failing else len(data)
        if size:
            if self.mode == "wb" and path.exists() and not data.startswith(path.read_bytes()):
                store.shrunk.append(path)
            with path.open(self.mode) as file:
                store.written += file.write(data[:size])
        if failing:
            raise OSError("on purpose")
        return size
