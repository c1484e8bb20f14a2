"""Real servers on 127.0.0.1, started and ended by the test."""

import json
import re
import subprocess
import sys
import tempfile
import urllib.parse
import urllib.request
from pathlib import Path

from helpers import wait_for

_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class _Server:
    """Runs `command`, which must print its address."""

    def __enter__(self):
        self._log = tempfile.NamedTemporaryFile()
        self.process = subprocess.Popen(self.command, stdout=self._log, stderr=self._log)
        try:
            log = Path(self._log.name)
            self.url = wait_for(lambda: re.search(r"http://127\.0\.0\.1:\d+", log.read_text()))[0]
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.wait()
        self._log.close()


class Bucket(_Server):
    command = (sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", "0")

    def __enter__(self):
        super().__enter__()
        _direct.open(urllib.request.Request(f"{self.url}/bucket", method="PUT")).close()
        return self

    def uri(self, path):
        host = self.url.removeprefix("http://")
        options = f"endpoint_override={host}&scheme=http&region=us-east-1"
        return f"s3://made-up:made-up@bucket/{path}?{options}"

    def download(self, path, folder):
        from pyarrow import fs

        filesystem, source = fs.FileSystem.from_uri(self.uri(path))
        for info in filesystem.get_file_info(fs.FileSelector(source, recursive=True)):
            if info.is_file:
                target = Path(folder, info.path.removeprefix(source + "/"))
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(filesystem.open_input_stream(info.path).read())
        return Path(folder)


class TensorBoard(_Server):
    def __init__(self, folder, load_fast=True):
        self.command = (
            *(sys.executable, "-m", "tensorboard.main", "--host=127.0.0.1", "--port=0"),
            *(f"--logdir={folder}", f"--load_fast={str(load_fast).lower()}", "--reload_interval=1"),
        )

    def get(self, path, **query):
        with _direct.open(f"{self.url}/data/{path}?{urllib.parse.urlencode(query)}") as response:
            return json.load(response)

    def curve(self, run, tag):
        if tag not in self.get("plugin/scalars/tags").get(run, {}):
            return []
        return [(s, v) for _, s, v in self.get("plugin/scalars/scalars", run=run, tag=tag)]
