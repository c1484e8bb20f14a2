"""Finding the event files below a folder, and reading them folder by folder."""

import os
import posixpath
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress

from .. import _limits
from .._folders import join
from .._storage.location import Location
from .drafts import event_file_name
from .reader import Scalars


def event_files(root: Location) -> dict[str, list[Location]]:
    """Give each folder's event files in name order, as TensorBoard reads them."""
    if root.filesystem().get_file_info(root.path).is_file:
        return {"": [root]}
    folders: dict[str, dict[str, list[Location]]] = {}
    for path in _walk_here(root.path) if root.remote is None else _walk_remote(root):
        folder, name = posixpath.split(path)
        if "tfevents" in (name := event_file_name(name) or name):
            folders.setdefault(folder, {}).setdefault(name, []).append(root.child(path))
    return {
        folder: [_longest(versions) for _, versions in sorted(files.items())]
        for folder, files in sorted(folders.items())
    }


def _longest(versions: list[Location]) -> Location:
    """Choose between an event file and its drafts."""
    return max(versions, key=Location.size) if versions[1:] else versions[0]


def read_folder(files: list[Location], wanted: Callable[[str], bool]) -> Scalars:
    scalars = Scalars(wanted)
    for file in files:
        ahead = None if file.remote is None else _limits.READ_AHEAD
        with (
            suppress(FileNotFoundError),  # a draft that its writer has just replaced
            file.filesystem().open_input_stream(file.path, None, ahead) as source,
        ):
            scalars.read(source, file.path)
    return scalars


def _walk_here(root: str) -> Iterator[str]:
    """Links are followed, last of all, and each real folder is seen once."""
    waiting, seen = deque([""] if os.path.isdir(root) else []), set()
    while waiting:
        folder = waiting.popleft()
        if (real := os.path.realpath(os.path.join(root, folder))) not in seen:
            seen.add(real)
            for entry in sorted(os.scandir(real), key=lambda entry: entry.name):
                path = join(folder, entry.name)
                if os.path.isdir(entry):
                    (waiting.append if entry.is_symlink() else waiting.appendleft)(path)
                elif os.path.isfile(entry):
                    yield path


def _walk_remote(root: Location) -> Iterator[str]:
    from pyarrow.fs import FileSelector

    selector = FileSelector(root.path, allow_not_found=True, recursive=True)
    for info in root.remote.get_file_info(selector):
        if info.is_file:
            yield posixpath.relpath("/" + info.path, "/" + root.path)
