import socket
import threading
import traceback
from contextlib import suppress

import pytest

from archive import stores
from archive.stores import StoreError, s3
from tests.erasure.s3_servers import ACCESS_KEY, SECRET_KEY, build_storage_settings, find_free_ports


def test_a_locked_object_is_reported_and_deleted_once_unlocked(lockable_bucket):
    store = stores.get_store()
    for number in range(5):
        store.write(f"payloads/t/{number}", b"text")
    lockable_bucket.lock("payloads/t/2")

    with pytest.raises(StoreError, match="refused to delete 1 of 5"):
        store.delete_prefix("payloads/t/")
    assert lockable_bucket.list_objects() == [("payloads/t/2", b"text")]

    lockable_bucket.lock("payloads/t/2", "OFF")
    assert store.delete_prefix("payloads/t/") == 1
    assert lockable_bucket.list_objects() == []


def test_a_deletion_that_has_no_effect_is_detected(create_object_store, monkeypatch):
    create_object_store("moto")
    store = stores.get_store()
    store.write("payloads/t/one", b"text")
    monkeypatch.setattr(store.bulk_client, "delete_objects", lambda **request: {})

    with pytest.raises(StoreError, match="still lists"):
        store.delete_prefix("payloads/t/")


def test_settings_meant_for_public_media_do_not_reach_payloads(create_object_store, settings):
    settings.AWS_DEFAULT_ACL = "public-read"
    settings.AWS_S3_OBJECT_PARAMETERS = {
        "ACL": "public-read",
        "ContentEncoding": "gzip",
        "ServerSideEncryption": "AES256",
    }
    bucket = create_object_store("moto")
    stores.get_store().write("payloads/t/one", b"text")

    parameters = {"Bucket": bucket.name, "Key": "kept/here/payloads/t/one"}
    head = bucket.client.head_object(**parameters)
    grants = bucket.client.get_object_acl(**parameters)["Grants"]
    assert (head["ServerSideEncryption"], head.get("ContentEncoding")) == ("AES256", None)
    assert [grant["Grantee"]["Type"] for grant in grants] == ["CanonicalUser"]


def test_a_failure_names_no_credentials(use_storage):
    use_storage(
        build_storage_settings(
            f"http://someone:hunter2@127.0.0.1:{find_free_ports(1)[0]}", "bucket"
        )
    )

    with pytest.raises(StoreError, match="s3://bucket/kept/here") as failure:
        stores.get_store().write("payloads/t/one", b"text")
    report = "".join(traceback.format_exception(failure.value))
    assert [secret for secret in (ACCESS_KEY, SECRET_KEY, "hunter2") if secret in report] == []


@pytest.fixture
def trickling_server():
    """Responds indefinitely, one byte at a time, so that no socket ever times out."""
    done = threading.Event()

    def send_slowly(listener):
        with listener.accept()[0] as connection, suppress(OSError):
            connection.sendall(b"HTTP/1.1 200 OK\r\nSlow: ")
            while not done.wait(0.05):
                connection.sendall(b"z")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=send_slowly, args=[listener], daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        done.set()


@pytest.mark.parametrize(
    "operation",
    [lambda store: store.ensure_identity(), lambda store: store.write("payloads/t/one", b"text")],
    ids=["identity", "write"],
)
def test_a_slow_store_times_out(use_storage, trickling_server, monkeypatch, operation):
    monkeypatch.setattr(s3, "TIMEOUT_SECONDS", 0.3)
    use_storage(build_storage_settings(trickling_server, "bucket"))

    with pytest.raises(StoreError, match="TimeoutError"):
        operation(stores.get_store())
