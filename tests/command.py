"""Runs `multistep`, through a pipe or on a terminal."""

import contextlib
import fcntl
import os
import pty
import re
import struct
import subprocess
import sys
import termios
import threading

COMMAND = [sys.executable, "-m", "ray_multistep_logger"]


def multistep(*args, status=0, **options):
    """Give what it printed: its output, or after a failure its one line."""
    done = subprocess.run([*COMMAND, *map(str, args)], capture_output=True, text=True, **options)
    assert done.returncode == status, done.stderr
    assert len(done.stderr.splitlines()) == 1 or not status, done.stderr
    return done.stderr if status else done.stdout


class Terminal:
    def __init__(self, *args, columns=80, lines=40):
        self._ours, theirs = pty.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", lines, columns, 0, 0))
        kept = {k: v for k, v in os.environ.items() if k not in ("COLUMNS", "LINES", "NO_COLOR")}
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        command = [*COMMAND, *map(str, args)]
        self.process = subprocess.Popen(command, env=kept | {"TERM": "xterm"}, **streams)
        os.close(theirs)
        self.raw = b""
        self._reader = threading.Thread(target=self._read)
        self._reader.start()

    def _read(self):
        with contextlib.suppress(OSError):  # the other end has closed
            while more := os.read(self._ours, 1 << 16):
                self.raw += more
        os.close(self._ours)

    def text(self):
        """Give all that was written, less colours and moves of the cursor."""
        return re.sub(r"\x1b\[[0-9;?]*[a-zA-Z]", "", self.raw.decode(errors="replace")).replace(
            "\r\n", "\n"
        )

    def wait(self):
        try:
            return self.process.wait(60)
        finally:
            self.process.kill()
            self._reader.join()
