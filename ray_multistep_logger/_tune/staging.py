"""Keeping our live copies out of Ray's sync, which cuts each stored file to nothing first."""

import functools
from typing import Any

from .._events.folder import SUFFIX

_OURS = [f"*tfevents*{SUFFIX}", "*/projector_config.pbtxt"]
_OURS += [f"*/*[0-9]/*/{name}" for name in ("tensors.tsv", "metadata.tsv", "sprite.png")]
_folders: set[str] = set()


def leave_out_of_sync(syncer: Any, staging_folder: str) -> None:
    """The class is changed, and not the object: that goes to workers, which may lack us."""
    _folders.add(staging_folder)
    original = type(syncer).sync_up
    if getattr(original, "leaves_ours_out", False):
        return

    @functools.wraps(original)
    def sync_up(self: Any, local_dir: str, remote_dir: str, exclude: Any = None) -> Any:
        if local_dir in _folders:
            exclude = [*(exclude or ()), *_OURS]
        return original(self, local_dir, remote_dir, exclude)

    vars(sync_up)["leaves_ours_out"] = True
    type(syncer).sync_up = sync_up
