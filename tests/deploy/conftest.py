"""A head in this process: Ray's HTTP interface imitated, with playfleet's own steps behind it."""

import io
import json
import shlex
import threading
from contextlib import redirect_stdout
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from playfleet_cluster.jobs import entrypoint as steps
from tests.deploy.real_head import real_head


class ImitatedHead(HTTPServer):
    def __init__(self, home, monkeypatch):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"http://127.0.0.1:{self.server_port}"
        self.home, self._monkeypatch = home, monkeypatch
        self.uploads, self.jobs, self.stopped, self.uploaded = {}, {}, [], 0
        self.token = None
        self.loses_answer = lambda method, path: False
        self.spoils = lambda method, path, status, text: (status, text)  # after the work is done
        self.training = lambda settings: 0
        self.instead = {}  # by step: a job's details, in place of running it
        self.later = []  # a job's details as they come to be, one for each look at its state
        self.settings = self.folder = None

    def answer(self, method, path, body):
        kind, _, rest = path.removeprefix("/api/").partition("/")
        job, _, verb = rest.partition("/")
        if kind == "version":
            return 200, {"ray_version": "2.61.0"}
        if kind == "packages":
            self.uploads[verb] = body
            self.uploaded += len(body)
            return 200, {}
        if (method, rest) == ("POST", ""):
            return self._start(json.loads(body))
        if job not in self.jobs:
            return 404, {}
        if method == "DELETE":
            return 200, self.jobs.pop(job)
        if verb == "stop":
            self.stopped.append(job)
        if self.later and not verb and self.jobs[job]["status"] == "RUNNING":
            self.jobs[job] |= self.later.pop(0)
        return 200, self.jobs[job]

    def train(self, settings, _notes):
        self.settings, self.folder = settings, Path.cwd()
        return self.training(settings)

    def _start(self, request):
        if request["submission_id"] in self.jobs:
            return 500, {}
        version, step, *arguments = shlex.split(request["entrypoint"])[4:]
        details = {"status": "RUNNING", "message": None, "driver_exit_code": None, "logs": ""}
        if step not in self.instead:
            with self._monkeypatch.context() as there, redirect_stdout(io.StringIO()) as output:
                there.chdir(self.home)
                there.setenv("HOME", str(self.home))
                there.setenv("USERPROFILE", str(self.home))
                code = steps.main(version, step, *arguments)
            details |= {"status": "FAILED" if code else "SUCCEEDED", "logs": output.getvalue()}
        self.jobs[request["submission_id"]] = details | self.instead.get(step, {})
        return 200, {}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        head, shown = self.server, self.headers["Authorization"]
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        if head.token and shown != f"Bearer {head.token}":
            status, answer = 403 if shown else 401, {}
        else:
            status, answer = head.answer(self.command, self.path, body)
        if not head.loses_answer(self.command, self.path):
            status, text = head.spoils(self.command, self.path, status, json.dumps(answer))
            self.send_response(status)
            self.end_headers()
            self.wfile.write(text.encode())

    do_POST = do_PUT = do_DELETE = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def imitated(tmp_path, monkeypatch):
    for name in ("home", "client"):
        (tmp_path / name).mkdir()
    head = ImitatedHead(tmp_path / "home", monkeypatch)
    monkeypatch.chdir(tmp_path / "client")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(
        "playfleet_cluster.jobs.uploads.take_upload", lambda name: head.uploads.pop(name, None)
    )
    monkeypatch.setattr("playfleet_cluster.train.train", head.train)
    monkeypatch.setattr("playfleet_cluster.jobs.remote.POLL_SECONDS", 0)
    monkeypatch.setattr("playfleet_cluster.jobs.client.RETRY_SECONDS", 0)
    threading.Thread(target=head.serve_forever, args=(0.01,), daemon=True).start()
    yield head
    head.shutdown()
    head.server_close()


@pytest.fixture
def head(tmp_path):
    with real_head(tmp_path) as head:
        yield head
