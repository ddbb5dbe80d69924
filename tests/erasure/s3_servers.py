"""S3 servers on loopback."""

import logging
import random
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from uuid import uuid4

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
lazy from moto.server import ThreadedMotoServer

ACCESS_KEY, SECRET_KEY = "AKIAMADEUPFORTESTS", "made-up-secret-for-tests"
MAX_START_ATTEMPTS = 3
STARTUP_TIMEOUT_SECONDS = 120
# Below the ephemeral range, from which any outgoing connection could take a port that was free.
PORT_RANGE = range(20_000, 32_000)


def build_storage_settings(endpoint, bucket, **options):
    return {
        "BACKEND": "storages.backends.s3.S3Storage",
        "OPTIONS": {
            "endpoint_url": endpoint,
            "bucket_name": bucket,
            "location": "kept/here",
            "access_key": ACCESS_KEY,
            "secret_key": SECRET_KEY,
            "region_name": "us-east-1",
            **options,
        },
    }


def create_client(endpoint):
    return boto3.client(
        "s3",
        endpoint_url=endpoint,
        aws_access_key_id=ACCESS_KEY,
        aws_secret_access_key=SECRET_KEY,
        region_name="us-east-1",
        config=Config(retries={"total_max_attempts": 1}),
    )


def create_bucket(client, *, lockable=False):
    """Create a bucket and write to it once: on SeaweedFS, a first write can exceed the timeout."""
    name = uuid4().hex
    client.create_bucket(Bucket=name, ObjectLockEnabledForBucket=lockable)
    first = client.put_object(Bucket=name, Key="first", Body=b"first")
    version = {"VersionId": first["VersionId"]} if lockable else {}
    client.delete_object(Bucket=name, Key="first", **version)
    return name


@contextmanager
def run_moto():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        yield create_client(f"http://127.0.0.1:{server.get_host_and_port()[1]}")
    finally:
        server.stop()


@contextmanager
def run_seaweedfs(program, directory):
    """Yield a client. If the server exits at startup, as on a port conflict, use new ports."""
    for attempt in range(MAX_START_ATTEMPTS):
        data_directory = directory / str(attempt)
        data_directory.mkdir()
        server, client = start_seaweedfs(program, data_directory)
        try:
            if wait_until_writable(server, client):
                yield client
                return
            if server.poll() is None:
                break
        finally:
            server.kill()
            server.wait()
    raise RuntimeError(f"SeaweedFS did not start:\n{(data_directory / 'log').read_text()[-3000:]}")


def start_seaweedfs(program, directory):
    names = [
        f"{part}.port{kind}"
        for part in ("master", "volume", "filer", "s3")
        for kind in ("", ".grpc")
    ]
    ports = dict(zip(names, find_free_ports(len(names)), strict=True))
    command = [
        *(program, "server", "-s3", f"-dir={directory}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
        *("-master.telemetry=false", "-s3.port.iceberg=0", "-volume.minFreeSpace=0"),
        *("-master.volumeSizeLimitMB=16", "-volume.max=2000"),
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    environment = {
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "WEED_MASTER_VOLUME_GROWTH_COPY_1": "1",
    }
    with (directory / "log").open("w") as log:
        server = subprocess.Popen(command, cwd=directory, env=environment, stdout=log, stderr=log)
    return server, create_client(f"http://127.0.0.1:{ports['s3.port']}")


def wait_until_writable(server, client):
    """Return whether `server` accepted a write before it exited or the timeout passed."""
    deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(BotoCoreError, ClientError):
            create_bucket(client)
            return True
        time.sleep(0.5)
    return False


def find_free_ports(count):
    ports = []
    with ExitStack() as stack:
        while len(ports) < count:
            port = random.SystemRandom().choice(PORT_RANGE)
            with suppress(OSError):
                stack.enter_context(socket.create_server(("127.0.0.1", port)))
                ports.append(port)
    return ports
