"""Real servers on loopback, for the tests and the benchmarks: Dask's, and one that speaks S3."""

import json
import os
import socket
import subprocess
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Self

from pyarrow.fs import S3FileSystem

LOOPBACK = "127.0.0.1"
PATIENCE_SECONDS = 120


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"{condition} did not come true in {PATIENCE_SECONDS} s")
        time.sleep(0.01)


class _Servers(ABC):
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._processes: list[subprocess.Popen[bytes]] = []

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    @abstractmethod
    def start(self) -> None: ...

    def kill(self) -> None:
        for process in self._processes:
            process.kill()
            process.wait()

    def _spawn(self, command: Sequence[object], env: Mapping[str, str]) -> subprocess.Popen[bytes]:
        with (self._folder / "log").open("ab") as log:
            process = subprocess.Popen(
                list(map(str, command)),
                stdout=log,
                stderr=log,
                cwd=self._folder,
                env={**os.environ, "TMPDIR": str(self._folder), **env},
            )
        self._processes.append(process)
        return process


class DaskCluster(_Servers):
    """`dask scheduler`, and a `dask worker` for each call of `add_worker`."""

    def start(self) -> None:
        card = self._folder / "scheduler.json"
        self.scheduler = self._dask("scheduler", "--port", 0, "--scheduler-file", card, env={})
        wait_until(lambda: card.exists() and card.read_text().rstrip().endswith("\n}"))
        self.address = json.loads(card.read_text())["address"]

    def add_worker(
        self, n_threads: int = 1, core: int | None = None, env: Mapping[str, str] | None = None
    ) -> subprocess.Popen[bytes]:
        """With `core`, its reading and writing threads too are held to that one core."""
        options = ("--nthreads", n_threads, "--no-nanny", "--memory-limit", 0)
        worker = self._dask("worker", self.address, *options, env=env or {})
        if core is not None:
            os.sched_setaffinity(worker.pid, {core})
        return worker

    def _dask(self, *arguments: object, env: Mapping[str, str]) -> subprocess.Popen[bytes]:
        ports = ("--host", LOOPBACK, "--no-dashboard", "--dashboard-address", f"{LOOPBACK}:0")
        command = [sys.executable, "-m", "dask", *arguments, *ports]
        # Dask's profiler samples every thread a hundred times a second.
        settings = {"DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "false"}
        return self._spawn(command, {"OPENBLAS_NUM_THREADS": "1", **settings, **env})


class ObjectStore(_Servers):
    """SeaweedFS's `weed`, with one bucket.

    `env` signs in as the owner, and `limited_env` as a user who has only the keys below `PREFIX`.
    """

    BUCKET, ACCESS_KEY, SECRET_KEY = "bucket", "TESTACCESSKEY0123", "test-secret-key-4567"
    PREFIX, _LIMITED_KEY = "team/results", "LIMITEDACCESSKEY"
    _SERVICES = ("master", "volume", "filer", "s3")

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        names = [f"{service}.port{kind}" for service in self._SERVICES for kind in ("", ".grpc")]
        self._ports = dict(zip(names, free_ports(len(names)), strict=True))
        self.env = {
            "AWS_ENDPOINT_URL": f"http://{LOOPBACK}:{self._ports['s3.port']}",
            "AWS_ENDPOINT_URL_S3": f"http://{LOOPBACK}:{self._ports['s3.port']}",
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": self.ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": self.SECRET_KEY,
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        self.limited_env = self.env | {"AWS_ACCESS_KEY_ID": self._LIMITED_KEY}
        os.environ["AWS_EC2_METADATA_DISABLED"] = "true"  # for the client made here
        self.filesystem = S3FileSystem(
            access_key=self.ACCESS_KEY,
            secret_key=self.SECRET_KEY,
            region=self.env["AWS_REGION"],
            endpoint_override=self.env["AWS_ENDPOINT_URL"],
            allow_bucket_creation=True,
            request_timeout=PATIENCE_SECONDS,
        )

    def start(self) -> None:
        limited = [f"{verb}:{self.BUCKET}/{self.PREFIX}/*" for verb in ("Read", "Write", "List")]
        rights = {self.ACCESS_KEY: ["Admin", "Read", "Write"], self._LIMITED_KEY: limited}
        users = [
            {
                "name": key,
                "credentials": [{"accessKey": key, "secretKey": self.SECRET_KEY}],
                "actions": actions,
            }
            for key, actions in rights.items()
        ]
        (self._folder / "users.json").write_text(json.dumps({"identities": users}))
        options = {name: port for name, port in self._ports.items() if not name.startswith("s3")}
        options |= {
            "dir": ".",
            "ip": LOOPBACK,
            "ip.bind": LOOPBACK,
            "master.telemetry": "false",
            "master.peers": "none",
            "master.volumeSizeLimitMB": 1024,
            "volume.max": 30,
            "volume.minFreeSpace": "10MiB",
            "filer": "true",
            "filer.localSocket": "filer.sock",
        }
        self._server = self._weed("server", options)
        self._start_gateway()

    @contextmanager
    def outage(self) -> Iterator[None]:
        """Kill the process that speaks S3, and start it again afterwards. The data stays."""
        self._gateway.kill()
        self._gateway.wait()
        try:
            yield
        finally:
            self._start_gateway()

    def kill(self) -> None:
        super().kill()
        for service in self._SERVICES:  # no option moves these
            name = f"seaweedfs-{service}-grpc-{self._ports[f'{service}.port.grpc']}.sock"
            Path("/tmp", name).unlink(missing_ok=True)

    def _start_gateway(self) -> None:
        options = {
            "filer": f"{LOOPBACK}:{self._ports['filer.port']}.{self._ports['filer.port.grpc']}",
            "ip.bind": LOOPBACK,
            "port": self._ports["s3.port"],
            "port.grpc": self._ports["s3.port.grpc"],
            "port.iceberg": 0,
            "localSocket": "s3.sock",
            "config": "users.json",
        }
        self._gateway = self._weed("s3", options)
        wait_until(self._stores_data)

    def _weed(self, command: str, options: Mapping[str, object]) -> subprocess.Popen[bytes]:
        flags = [f"-{name}={value}" for name, value in options.items()]
        return self._spawn(["weed", command, *flags], {})

    def _stores_data(self) -> bool:
        if self._server.poll() is not None or self._gateway.poll() is not None:
            raise RuntimeError(f"weed ended: {(self._folder / 'log').read_text()[-2000:]}")
        with suppress(OSError):
            socket.create_connection((LOOPBACK, self._ports["s3.port"])).close()
            self.filesystem.create_dir(self.BUCKET)
            # A new master holds its first or second write for 15 s, longer than birchdisk waits.
            for _ in range(2):
                with self.filesystem.open_output_stream(f"{self.BUCKET}/.ready") as stream:
                    stream.write(bytes(2**16))
            return True
        return False


def free_ports(n: int) -> list[int]:
    with ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server((LOOPBACK, 0))) for _ in range(n)]
        return [server.getsockname()[1] for server in servers]
