"""Small tools for tests. Workers import this too, so it stays light."""

import contextlib
import logging
import os
import pwd
import subprocess
import sys
import textwrap
import time
from pathlib import Path


def wait_for(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"{condition} was still false after {timeout} s")
        time.sleep(0.02)
    return value


def first_time(flag):
    """True once for each path, in whichever process."""
    try:
        Path(flag).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


class Stateless:
    """For a Trainable that has nothing to save or to reset."""

    def save_checkpoint(self, directory):
        return {"saved": True}

    def load_checkpoint(self, state):
        pass

    def reset_config(self, config):
        return True


def save_warnings(path):
    """Keep a worker's warnings in a file: Ray forwards its output only some time later."""
    logging.getLogger("ray_multistep_logger").addHandler(logging.FileHandler(path))


def our_warnings(output):
    return [text for text in output.splitlines() if "ray_multistep_logger:" in text]


def line(steps, value=float):
    """A curve whose values follow from its steps."""
    return [(step, value(step)) for step in steps]


def start_script(folder, source, *args, **options):
    script = Path(folder, "script.py")
    script.write_text(textwrap.dedent(source))
    command = [sys.executable, str(script), *map(str, args)]
    return subprocess.Popen(command, cwd=folder, text=True, **options)


def run_script(folder, source, *args, **options):
    """Give the output of a script that must succeed."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with start_script(folder, source, *args, **pipes, **options) as process:
        try:
            output, _ = process.communicate(timeout=240)
        finally:
            process.kill()
    assert process.returncode == 0, output
    return output


def pip(python, *args):
    # With the real home, where pip's settings and cache are.
    environment = os.environ | {"HOME": pwd.getpwuid(os.getuid()).pw_dir}
    subprocess.run([python, "-m", "pip", "--quiet", *args], check=True, env=environment)


def mailboxes():
    import ray

    return [n for n in ray.util.list_named_actors() if n.startswith("ray_multistep_logger")]


def kill_mailbox():
    """Return only when it is dead: `ray.kill` does not wait."""
    import ray

    def find():
        with contextlib.suppress(ValueError):  # it is still being replaced
            return [ray.get_actor(name) for name in mailboxes()]

    def is_dead():
        try:
            ray.get(mailbox.__ray_call__.remote(lambda _: None))
        except ray.exceptions.RayActorError:
            return True
        return False

    [mailbox] = wait_for(find)
    ray.kill(mailbox)
    wait_for(is_dead)


def checkpoint_at(folder, step, kind):
    """A Ray checkpoint that holds one number."""
    directory = Path(folder, f"state-{time.time_ns()}")
    directory.mkdir(parents=True)
    (directory / "step").write_text(str(step))
    return kind.from_directory(str(directory))


def step_in(checkpoint):
    if checkpoint is None:
        return 0
    with checkpoint.as_directory() as directory:
        return int(Path(directory, "step").read_text())
