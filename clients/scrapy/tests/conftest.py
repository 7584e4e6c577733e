"""The real binary, a real Redis and a site, all on loopback. `CRAWLER_BINARY` names another build."""

import importlib
import json
import os
import re
import socket
import subprocess
import sys
import time
from pathlib import Path

import grpc
import pytest
from grpc_tools import protoc

REPOSITORY = Path(__file__).resolve().parents[3]
BINARY = os.path.abspath(os.environ.get("CRAWLER_BINARY", REPOSITORY / "target/debug/crawler"))


def wait_until(holds):
    deadline = time.monotonic() + 120
    while not holds():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.005)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as unused:
        return unused.getsockname()[1]


class Server:
    def __init__(self, store, flags, address):
        self.log = store.folder / f"server-{len(store.processes)}.log"
        self.process = store.spawn([BINARY, "serve", "--api", address, *store.flags, *flags], self.log)
        wait_until(lambda: "API is at" in self.log.read_text() or self.process.poll() is not None)
        assert self.process.poll() is None, self.log.read_text()
        self.address = re.search(r"API is at (\S+)", self.log.read_text())[1]
        self.api = store.stubs.URLFrontierStub(grpc.insecure_channel(self.address, [("grpc.enable_http_proxy", 0)]))

    def kill(self):
        self.process.kill()
        self.process.wait()


class Store:
    """A folder or a job, and the processes that a test starts on it."""

    def __init__(self, folder, stubs):
        self.folder = folder
        self.stubs = stubs
        self.flags = []
        self.processes = []
        self.redis_port = None
        self.environment = {**os.environ, "CRAWLER_API_TOKEN": ""}

    def spawn(self, command, log):
        with open(log, "w") as output:
            self.processes.append(
                subprocess.Popen(command, cwd=self.folder, env=self.environment, stdout=output, stderr=output)
            )
        return self.processes[-1]

    def move_to_redis(self):
        self.redis_port = free_port()
        self.flags = ["--redis", f"redis://127.0.0.1:{self.redis_port}", "--job", "test"]
        self.start_redis()

    def start_redis(self):
        log = self.folder / "redis.log"
        command = ["redis-server", "--bind", "127.0.0.1", "--port", str(self.redis_port), "--save", ""]
        self.redis_process = self.spawn(command, log)
        wait_until(lambda: "Ready to accept" in log.read_text())

    def redis(self, *words):
        return subprocess.check_output(["redis-cli", "-h", "127.0.0.1", "-p", str(self.redis_port), *words], text=True)

    def table_reads(self):
        """How many spans of the catalog's table Redis has been asked for."""
        calls = re.search(r"cmdstat_zrangebylex:calls=(\d+)", self.redis("info", "commandstats"))
        return int(calls[1]) if calls else 0

    def serve(self, *flags, address="127.0.0.1:0"):
        return Server(self, flags, address)

    def run(self, *arguments):
        command = [BINARY, *arguments, *self.flags]
        return subprocess.run(
            command, cwd=self.folder, env=self.environment, capture_output=True, text=True, timeout=120
        )

    def json(self, *arguments):
        return json.loads(self.run(*arguments, "--json").stdout)


@pytest.fixture(scope="session")
def stubs(tmp_path_factory):
    """A client as any other program would make it from the schema."""
    folder = tmp_path_factory.mktemp("stubs")
    outputs = [f"--python_out={folder}", f"--grpc_python_out={folder}"]
    assert protoc.main(["protoc", f"-I{REPOSITORY}/src/serve", *outputs, "urlfrontier.proto"]) == 0
    sys.path.append(str(folder))
    return importlib.import_module("urlfrontier_pb2_grpc")


@pytest.fixture(scope="session")
def pb(stubs):
    return importlib.import_module("urlfrontier_pb2")


@pytest.fixture
def folder(tmp_path, stubs):
    store = Store(tmp_path, stubs)
    yield store
    for process in store.processes:
        process.kill()
        process.wait()


@pytest.fixture
def job(folder):
    folder.move_to_redis()
    return folder


@pytest.fixture(params=["folder", "job"])
def store(request):
    return request.getfixturevalue(request.param)
