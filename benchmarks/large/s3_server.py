"""An S3-compatible server on loopback, from SeaweedFS, for the tests and the benchmarks."""

import json
import os
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

BUCKET = "tables"
ACCESS_KEY, SECRET_KEY, REGION = "dummy-access-key", "dummy-secret-key", "us-east-1"

_HOST = "127.0.0.1"
_SERVICES = ("master", "volume", "filer", "s3")
_START_TIMEOUT_SECONDS = 90


class S3Server(NamedTuple):
    environment: dict[str, str]  # configures a client for this server, and for no other host
    filesystem: Any


@contextmanager
def run_s3_server(program: Path, directory: Path) -> Iterator[S3Server]:
    """Start `program`, which is `weed`, with its data in `directory`, and create `BUCKET`."""
    from pyarrow.fs import S3FileSystem

    credentials = [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]
    identity = {"name": "test", "credentials": credentials, "actions": ["Admin", "Read", "Write"]}
    (directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [f"{service}.port{suffix}" for service in _SERVICES for suffix in ("", ".grpc")]
    ports = dict(zip(names, _find_free_ports(len(names)), strict=True))
    options = {
        **{"dir": ".", "ip": _HOST, "ip.bind": _HOST, "master.telemetry": "false"},
        **{"master.peers": "none", "master.volumeSizeLimitMB": 1024, "volume.max": 64},
        **{"s3": "true", "s3.config": "s3.json", "s3.port.iceberg": 0},
        **{"s3.localSocket": "s3.sock", "filer.localSocket": "filer.sock", **ports},
    }
    command = [str(program), "server", *(f"-{name}={value}" for name, value in options.items())]
    environment = {
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "AWS_REGION": REGION,
        "AWS_ENDPOINT_URL": f"http://{_HOST}:{ports['s3.port']}",
        "AWS_ALLOW_HTTP": "true",  # for deltalake
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }
    with (
        (directory / "log").open("w") as log,
        subprocess.Popen(command, cwd=directory, stdout=log, stderr=log) as process,
    ):
        try:
            with patch.dict(os.environ, environment):
                filesystem = S3FileSystem(
                    access_key=ACCESS_KEY,
                    secret_key=SECRET_KEY,
                    region=REGION,
                    endpoint_override=environment["AWS_ENDPOINT_URL"],
                    allow_bucket_creation=True,
                )
            _wait_until_writable(filesystem, process, directory / "log")
            yield S3Server(environment=environment, filesystem=filesystem)
        finally:
            process.kill()
            for service in _SERVICES:  # the server has no option for the paths of these sockets
                port = ports[f"{service}.port.grpc"]
                Path(f"/tmp/seaweedfs-{service}-grpc-{port}.sock").unlink(missing_ok=True)


def _find_free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server((_HOST, 0))) for _ in range(count)]
        return [item.getsockname()[1] for item in sockets]


def _wait_until_writable(filesystem: Any, process: subprocess.Popen[bytes], log: Path) -> None:
    deadline = time.monotonic() + _START_TIMEOUT_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(OSError):
            filesystem.create_dir(BUCKET)
            with filesystem.open_output_stream(f"{BUCKET}/_ready") as stream:
                stream.write(b"1")
            return
        time.sleep(0.1)
    raise RuntimeError(f"The S3 server did not start:\n{log.read_text()[-2000:]}")
