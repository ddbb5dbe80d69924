"""The contract that every store implements."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from django.core.files.storage import storages

from archive import stores
from archive.stores import ObjectNotFound, StoreError


def list_stored_names(object_store, prefix="payloads/"):
    return sorted(name for name, _ in object_store.list_objects(prefix))


def test_an_object_reads_back_as_last_written(any_object_store):
    store = stores.get_store()
    store.write("payloads/a/one", b"first")
    store.write("payloads/a/one", b"\x1f\x8b\x00second")

    assert store.read("payloads/a/one") == b"\x1f\x8b\x00second"
    assert list(store.list_names("payloads/")) == ["payloads/a/one"]
    with pytest.raises(ObjectNotFound):
        store.read("payloads/a/two")


def test_delete_prefix_deletes_every_version_and_no_other_prefix(any_object_store):
    store = stores.get_store()
    for name in ["a/t/one", "a/t/one", "a/u/two", "ab/t/one"]:
        store.write(f"payloads/{name}", b"text")
    storages["muniment"].delete("payloads/a/u/two")

    store.delete_prefix("payloads/a/")

    assert list_stored_names(any_object_store) == ["payloads/ab/t/one"]
    assert store.delete_prefix("payloads/a/") == 0


def test_delete_removes_every_version_of_only_the_named_objects(any_object_store):
    store = stores.get_store()
    for name in ["t/one", "t/one", "t/one-more", "u/one"]:
        store.write(f"payloads/{name}", b"text")

    store.delete(["payloads/t/one", "payloads/u/one", "payloads/v/never-expected"])

    assert list_stored_names(any_object_store) == ["payloads/t/one-more"]


def test_more_objects_than_fit_in_one_page(object_store):
    store = stores.get_store()
    expected = [f"payloads/t/{number:04}" for number in range(1010)]
    object_store.put_objects(expected)

    assert sorted(store.list_names("payloads/")) == expected
    assert store.delete_prefix("payloads/t/") == 1010
    assert list_stored_names(object_store) == []


@pytest.mark.parametrize(
    "operation",
    [
        lambda store: list(store.list_entries("payloads/")),
        lambda store: store.list_identities(),
        lambda store: store.read("payloads/t/one"),
        lambda store: store.delete(["payloads/t/one"]),
        lambda store: store.delete_prefix("payloads/t/"),
    ],
    ids=["entries", "identities", "read", "delete", "delete_prefix"],
)
def test_a_missing_store_is_an_error_and_never_empty(object_store, operation):
    store = stores.get_store()
    store.ensure_identity()
    object_store.delete()

    with pytest.raises(StoreError) as failure:
        operation(store)
    assert not isinstance(failure.value, ObjectNotFound)


def test_concurrently_created_identities_are_all_valid(object_store):
    instances = [stores.create_store(storages["muniment"]) for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        identities = set(pool.map(lambda store: store.ensure_identity(), instances))

    assert stores.get_store().list_identities() == identities
    assert stores.get_store().ensure_identity() in identities


def test_listing_identities_creates_nothing(object_store):
    stores.get_store().write("payloads/t/one", b"text")

    assert stores.get_store().list_identities() == set()
    assert list_stored_names(object_store, "") == ["payloads/t/one"]


def test_an_invalid_prefix_is_refused(object_store):
    store = stores.get_store()
    store.write("payloads/t/one", b"text")

    for prefix in ["", "/", "payloads", "../", "payloads/../", "/payloads/", "a//"]:
        with pytest.raises(StoreError):
            store.delete_prefix(prefix)
    assert list_stored_names(object_store) == ["payloads/t/one"]


def test_a_storage_that_cannot_prove_deletion_is_refused(use_storage):
    use_storage({"BACKEND": "django.core.files.storage.InMemoryStorage"})

    with pytest.raises(StoreError, match="InMemoryStorage"):
        stores.get_store()
