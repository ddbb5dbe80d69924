"""Stores each request of the `full` tier as one gzipped JSON object, named by opaque ids."""

from urllib.parse import urlsplit
from uuid import UUID

from isal import igzip, isal_zlib

from archive import stores
from lineage.recording.request import MAX_REQUEST_BYTES

PREFIX = "payloads"

Id = UUID | str


class CorruptPayload(stores.StoreError):
    """The object exists, but its content is not what was written."""


def get_object_name(organization_id: Id, subject_id: Id, thread_id: Id, call_id: Id) -> str:
    return f"{PREFIX}/{organization_id}/{subject_id}/{thread_id}/{call_id}"


def get_prefix(organization_id: Id, subject_id: Id, thread_id: Id | None = None) -> str:
    """Return the name prefix of a subject's payloads, or of one thread's."""
    return f"{PREFIX}/{organization_id}/{subject_id}/" + (f"{thread_id}/" if thread_id else "")


def lifecycle_rule(organization_id: Id, days: int) -> dict[str, object] | None:
    """Return an S3 rule that expires the payloads, regardless of holds, or None for a disk."""
    location = urlsplit(stores.get_store().location)
    if location.scheme != "s3":
        return None
    return {
        "ID": f"muniment-payloads-{organization_id}",
        "Status": "Enabled",
        "Filter": {"Prefix": f"{location.path}/{PREFIX}/{organization_id}/".lstrip("/")},
        "Expiration": {"Days": days},
        "NoncurrentVersionExpiration": {"NoncurrentDays": 1},
    }


def write_payload(name: str, body: bytes) -> None:
    stores.get_store().write(name, igzip.compress(body, compresslevel=1, mtime=0))


def read_payload(name: str) -> bytes:
    compressed = stores.get_store().read(name)
    try:
        return isal_zlib.decompressobj(wbits=31).decompress(compressed, MAX_REQUEST_BYTES + 1)
    except isal_zlib.error:  # type: ignore[misc]
        raise CorruptPayload("The archived object is corrupt.") from None
