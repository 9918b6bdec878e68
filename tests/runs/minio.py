"""A real S3 server on loopback."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from http.client import HTTPConnection

import pytest
from pyarrow import fs

USER, SECRET = "testuser", "hush-hush-1234"


class Minio:
    def __init__(self, folder):
        self._folder = folder
        with socket.create_server(("127.0.0.1", 0)) as spare:
            self.port = spare.getsockname()[1]
        self.start()
        self.files = fs.FileSystem.from_uri(self.uri("") + "&allow_bucket_creation=true")[0]
        self.files.create_dir("runs")

    def uri(self, path, secret=SECRET, bucket="runs"):
        query = f"endpoint_override=127.0.0.1:{self.port}&scheme=http&region=us-east-1"
        return f"s3://{USER}:{secret}@{bucket}/{path}?{query}"

    def download(self, path, folder):
        shutil.rmtree(folder, ignore_errors=True)
        for info in self.files.get_file_info(fs.FileSelector(f"runs/{path}", recursive=True)):
            if info.is_file:
                file = folder / info.path.removeprefix(f"runs/{path}/")
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(self.files.open_input_stream(info.path).read())

    def start(self):
        env = {"MINIO_ROOT_USER": USER, "MINIO_ROOT_PASSWORD": SECRET, "HOME": str(self._folder)}
        env |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "PATH": os.environ["PATH"]}
        command = ["minio", "server", self._folder / "data", f"--address=127.0.0.1:{self.port}"]
        self._process = subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL)
        while self._process.poll() is None:
            with suppress(OSError):
                connection = HTTPConnection("127.0.0.1", self.port)
                connection.request("GET", "/minio/health/cluster")
                if connection.getresponse().status == 200:
                    return
            time.sleep(0.1)
        pytest.fail("MinIO did not start")

    def kill(self):
        self._process.kill()
        self._process.wait()


@contextmanager
def serving(folder):
    if not shutil.which("minio"):
        pytest.skip("needs minio on PATH")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        server = Minio(folder)
        try:
            yield server
        finally:
            server.kill()
