"""As much of W&B's service as its own client needs, on 127.0.0.1."""

import gzip
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

API_KEY = "0" * 40


class WandbServer(ThreadingHTTPServer):
    """While `status` is not 200, it answers every request with that.

    `refusals` has statuses for the next requests that would make a run, and `stopped` presses each
    run's Stop button.
    """

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.runs, self.status, self.refusals, self.stopped, self.refused = {}, 200, [], False, 0

    def __enter__(self):
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def rows(self, run=None):
        [run] = [self.runs[run]] if run else self.runs.values()
        return [json.loads(row) for _, row in sorted(run["history"].items())]

    def answer(self, path, request):
        if self.status != 200:
            return self.status, {"error": "on purpose"}
        if found := re.fullmatch(r"/files/.*/(.*)/file_stream", path):
            run = self.runs[found[1]]
            history = request.get("files", {}).get("wandb-history.jsonl", {})
            run["history"].update(enumerate(history.get("content", []), history.get("offset", 0)))
            summary = request.get("files", {}).get("wandb-summary.json", {}).get("content", [])
            run["summary"] = [run.get("summary", "{}"), *summary][-1]
            run["exit code"] = request.get("exitcode", run.get("exit code"))
            return 200, {"exitcode": None, "limits": {}, "stopped": self.stopped}
        if path != "/graphql":
            return 200, {}
        query, given = request["query"], request.get("variables") or {}
        if "upsertBucket" in query and self.refusals:
            return self.refusals.pop(0), {"errors": [{"message": "on purpose"}]}
        return 200, {"data": self._data(query, given)}

    def _data(self, query, given):
        if "upsertBucket" in query:
            name = given.get("name") or given["id"]
            run = self.runs.setdefault(name, {"history": {}})
            run.update({key: value for key, value in given.items() if value is not None})
            project = {
                "id": "p",
                "name": run.get("project", "p"),
                "entity": {"id": "e", "name": "us"},
            }
            bucket = {"id": name, "name": name, "displayName": name, "project": project}
            return {"upsertBucket": {"bucket": bucket, "inserted": True}}
        if "createRunFiles" in query:
            files = [{"name": name, "uploadUrl": f"{self.url}/upload"} for name in given["files"]]
            return {"createRunFiles": {"runID": "r", "uploadHeaders": [], "files": files}}
        if "RunStoppedStatus" in query:
            return {"project": {"run": {"stopped": self.stopped}}}
        if "RunResumeStatus" in query:
            return {"model": {"id": "p", "name": "p", "bucket": self._resumed(given["name"])}}
        return {"viewer": {"id": "v", "entity": "us", "username": "us"}, "serverInfo": {}}

    def _resumed(self, name):
        if (run := self.runs.get(name)) is None:
            return None
        tail = json.dumps([row for _, row in sorted(run["history"].items())][-1:])
        counts = {"historyLineCount": len(run["history"]), "eventsLineCount": 0, "logLineCount": 0}
        texts = {
            "summaryMetrics": run.get("summary", "{}"),
            "eventsTail": "[]",
            "wandbConfig": '{"t": 1}',
        }
        return (
            {"id": name, "name": name, "historyTail": tail, "config": run["config"]}
            | counts
            | texts
        )


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Content-Encoding") == "gzip":
            body = gzip.decompress(body)
        request = json.loads(body) if self.command == "POST" and body else {}
        status, answer = self.server.answer(self.path, request)
        self.server.refused += status != 200
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data := json.dumps(answer).encode())))
        self.end_headers()
        self.wfile.write(data)

    do_PUT = do_POST

    def log_message(self, *args):
        pass
