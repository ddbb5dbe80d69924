import errno
import os
import stat
from pathlib import Path

import pytest
from django.core.files.base import ContentFile
from django.core.files.storage import storages

from archive import stores
from archive.stores import StoreError


@pytest.mark.parametrize(
    "backend", ["archive.stores.DiskStorage", "django.core.files.storage.FileSystemStorage"]
)
def test_only_the_owner_can_read_what_is_written(use_storage, tmp_path, backend):
    use_storage({"BACKEND": backend, "OPTIONS": {"location": tmp_path / "archive"}})
    stores.get_store().write("payloads/t/one", b"text")

    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")}
    assert modes == {"archive": 0o700, "payloads": 0o700, "t": 0o700, "one": 0o600}


def test_it_is_a_django_storage_without_urls(disk_store, settings):
    settings.MEDIA_URL = "/media/"
    storage = storages["muniment"]
    name = storage.save("notes/one", ContentFile(b"text"))

    assert disk_store.list_objects() == [("notes/one", b"text")]
    assert storage.base_url is None
    with pytest.raises(ValueError, match="no URL"):
        storage.url(name)


def test_the_file_and_each_new_directory_entry_are_synced(disk_store, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_ino))
    stores.get_store().write("payloads/t/one", b"text")

    file = disk_store.root / "payloads/t/one"
    expected = [
        disk_store.root.parent,
        disk_store.root,
        disk_store.root / "payloads",
        file,
        file.parent,
    ]
    assert synced == [path.stat().st_ino for path in expected]


def test_a_full_disk_leaves_the_old_object_and_no_partial_file(disk_store, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    stores.get_store().write("payloads/t/one", b"old")
    monkeypatch.setattr(os, "fsync", raise_disk_full)

    with pytest.raises(StoreError, match="No space left"):
        stores.get_store().write("payloads/t/one", b"new")
    assert disk_store.list_objects() == [("payloads/t/one", b"old")]


def test_a_partial_write_is_never_read_but_is_deleted(disk_store, monkeypatch):
    store = stores.get_store()
    with monkeypatch.context() as crash:
        crash.setattr(os, "rename", lambda source, target: None)
        store.write("payloads/t/one", b"text")

    assert list(store.list_names("payloads/")) == []
    assert store.delete(["payloads/t/one"]) == 1
    assert disk_store.list_objects() == []


def test_nothing_is_written_to_an_empty_mount_point(disk_store):
    store = stores.get_store()
    store.ensure_identity()
    disk_store.root.rename(disk_store.root.with_name("unmounted"))
    disk_store.root.mkdir()

    with pytest.raises(StoreError, match="no longer the archive"):
        store.write("payloads/t/one", b"text")
    assert disk_store.list_objects() == []


def test_one_failed_deletion_is_reported_and_stops_no_other(disk_store, monkeypatch):
    def unlink_unless_denied(path, original=os.unlink):
        if Path(path).name == "2":
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        original(path)

    for number in range(5):
        stores.get_store().write(f"payloads/t/{number}", b"text")
    with monkeypatch.context() as patch:
        patch.setattr(os, "unlink", unlink_unless_denied)
        with pytest.raises(StoreError, match=r"1 of 5 objects \(Permission denied\)"):
            stores.get_store().delete_prefix("payloads/t/")
    assert disk_store.list_objects() == [("payloads/t/2", b"text")]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_creates_its_own_store(disk_store):
    parent_store = stores.get_store()
    if (child := os.fork()) == 0:
        os._exit(stores.get_store() is parent_store)

    assert os.waitpid(child, 0)[1] == 0
    assert stores.get_store() is parent_store
