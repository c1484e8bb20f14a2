"""Where a process's threads are, with no variable's value and no line of source."""

import faulthandler
import os
import re
import signal
import sys
import sysconfig
import tempfile
import threading
import time
import traceback
import uuid
from contextlib import suppress
from typing import NamedTuple

from . import limits

_LIBRARIES = (sysconfig.get_path("stdlib"), os.path.dirname(os.path.dirname(__file__)), "<frozen")
_RAYS_OWN = re.compile(
    r"/ray/(tune/|train/(v2/)?_internal/|train/_checkpoint|train/v2/api/)|/_recording/pump\.py"
)
_BEAT = slice(32, 96)  # of a beacon's file: after its token, and before any stacks


class Frame(NamedTuple):
    file: str
    line: int
    function: str

    def is_users(self) -> bool:
        return not (self.file.startswith(_LIBRARIES) or "-packages" in self.file)


class Stack(NamedTuple):
    thread: str
    frames: tuple[Frame, ...]  # innermost last


def is_at_work(stacks: list[Stack]) -> bool:
    """Tell whether the user's code has called nothing of Tune's, Train's or ours that may wait.

    Such a call may upload a checkpoint, run a trainer, or wait for the driver. Only a collective
    call counts as work, since there a rank waits for nothing but the other ranks.
    """
    for _, frames in stacks:
        users = [i for i, frame in enumerate(frames) if frame.is_users()][-1:]
        installed = [i for i, f in enumerate(frames) if re.search("-packages/(?!ray[/_])", f.file)]
        for index in (users or installed)[:1]:
            called = " ".join(frame.file for frame in frames[index + 1 :])
            if _RAYS_OWN.search(called) and "collective_impl" not in called:
                return False
    return True


def of_this_process() -> list[Stack]:
    names = {thread.ident: thread.name for thread in threading.enumerate()}
    stacks = []
    for thread, innermost in sys._current_frames().items():
        walk = list(traceback.walk_stack(innermost))[: limits.STACK_FRAMES]
        frames = (Frame(f.f_code.co_filename, line, f.f_code.co_name) for f, line in walk[::-1])
        if not (name := names.get(thread, "native")).startswith("multistep"):
            stacks.append(Stack(re.sub(r"[-_]\d+", "", name), tuple(frames)))  # alike on all ranks
    return stacks


class Beacon:
    """Lets another process of the node look at this one, even while native code holds the GIL.

    It has a file with no name, which Linux shows under /proc. That holds a token, a beat that
    changes while Python's threads can run, and the stacks that a signal has asked for. The beat
    also says since when the process has been silent in the user's code.
    """

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (for the process's life)
        self._token = uuid.uuid4().hex.encode()
        self._file.write(self._token.ljust(_BEAT.stop))
        faulthandler.register(_signal(), self._file)

    def beat(self, silent_since: float, is_first: bool) -> None:
        beat = b"%d %f %d" % (time.monotonic_ns(), silent_since, is_first)
        with suppress(OSError):
            os.pwrite(self._file.fileno(), beat.ljust(_BEAT.stop - _BEAT.start), _BEAT.start)

    def address(self) -> tuple[int, int, bytes]:
        return os.getpid(), self._file.fileno(), self._token


def look_at(
    process: int, descriptor: int, token: bytes, seconds: float, first: float
) -> tuple[float, bool, list[Stack]] | None:
    """Give the fields of a `Silence`, if a beacon's process cannot send one and has been silent.

    The signal can crash a process, so it goes only to one that is about to be killed.
    """

    def read() -> bytes:
        with suppress(OSError), open(f"/proc/{process}/fd/{descriptor}", "rb") as file:
            return file.read()
        return b""

    if not (before := read()).startswith(token):  # in a container, the number is somebody else's
        return None
    time.sleep(3 * limits.TICK)
    _, since, is_first = map(float, before[_BEAT].split())
    silent = time.monotonic() - since
    if read()[_BEAT] != before[_BEAT] or silent < (first if is_first else seconds):
        return None
    os.kill(process, _signal())
    time.sleep(limits.TICK)
    threads = read()[len(before) :].decode(errors="replace").split("\n\n")
    found = [re.findall(r'File "(.*)", line (\d+) in (.*)', thread)[::-1] for thread in threads]
    frames = [tuple(Frame(file, int(line), name) for file, line, name in one) for one in found]
    stacks = [Stack("thread", one) for one in frames if one and "_recording" not in one[-1].file]
    return silent, bool(is_first), stacks


def _signal() -> int:
    return signal.SIGRTMAX - 3  # far from those that Ray, Slurm and frameworks use
