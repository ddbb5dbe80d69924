import os
from contextlib import ExitStack
from datetime import timedelta

import pytest
from django.utils import timezone

from tests.erasure import s3_servers
from tests.erasure.object_stores import Bucket, Directory

# If this is the path of a `weed` executable, as in CI, every S3 test also runs on SeaweedFS.
WEED = os.environ.get("MUNIMENT_TEST_WEED")
S3_SERVERS = ["moto", "seaweedfs"] if WEED else ["moto"]
VERSIONED_SERVERS = [f"{server}-versioned" for server in S3_SERVERS]


@pytest.fixture(scope="session")
def moto():
    with s3_servers.run_moto() as client:
        yield client


@pytest.fixture(scope="session")
def seaweedfs(tmp_path_factory):
    with s3_servers.run_seaweedfs(WEED, tmp_path_factory.mktemp("seaweedfs")) as client:
        yield client


@pytest.fixture
def use_storage(settings, monkeypatch):
    """Set `STORAGES["muniment"]`."""
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")

    def use_storage(storage):
        settings.STORAGES = {**settings.STORAGES, "muniment": storage}

    return use_storage


@pytest.fixture
def create_object_store(request, tmp_path_factory, use_storage):
    def create_object_store(kind, **options):
        server, _, versioned = kind.partition("-")
        if server == "disk":
            object_store = Directory(tmp_path_factory.mktemp("store") / "archive")
        else:
            object_store = Bucket(
                request.getfixturevalue(server), versioned=bool(versioned), **options
            )
        use_storage(object_store.storage)
        return object_store

    return create_object_store


@pytest.fixture
def disk_store(create_object_store):
    return create_object_store("disk")


@pytest.fixture(params=["disk", *VERSIONED_SERVERS])
def object_store(request, create_object_store):
    return create_object_store(request.param)


@pytest.fixture(params=["disk", *S3_SERVERS, *VERSIONED_SERVERS])
def any_object_store(request, create_object_store):
    return create_object_store(request.param)


@pytest.fixture(params=S3_SERVERS)
def lockable_bucket(request, create_object_store):
    return create_object_store(request.param, lockable=True)


@pytest.fixture(autouse=True)
def disable_sealing(settings):
    settings.MUNIMENT = {**settings.MUNIMENT, "SIGNING_KEY_FILE": None}


@pytest.fixture
def advance_clock(monkeypatch):
    """Set the offset of `timezone.now`, which upkeep and due dates use, from the real time."""
    now = timezone.now

    def advance_clock(**offset):
        monkeypatch.setattr(timezone, "now", lambda: now() + timedelta(**offset))

    return advance_clock


@pytest.fixture
def connect_receiver():
    """Connect a receiver to a signal until the end of the test."""
    with ExitStack() as stack:

        def connect_receiver(signal, receiver):
            signal.connect(receiver, weak=False)
            stack.callback(signal.disconnect, receiver)

        yield connect_receiver


@pytest.fixture
def capture_signal(connect_receiver):
    """Return a list that receives the keyword arguments of each send of a signal."""

    def capture_signal(signal):
        received = []
        connect_receiver(signal, lambda sender, signal, **kwargs: received.append(kwargs))
        return received

    return capture_signal
