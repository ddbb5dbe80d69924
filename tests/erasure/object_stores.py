"""Direct access to a directory or bucket, bypassing `archive.stores`."""

import shutil

from moto.core import DEFAULT_ACCOUNT_ID
from moto.s3.models import s3_backends

from tests.erasure.s3_servers import build_storage_settings, create_bucket


class Directory:
    def __init__(self, root):
        self.root = root
        self.storage = {"BACKEND": "archive.stores.DiskStorage", "OPTIONS": {"location": root}}

    def list_objects(self, prefix=""):
        """Return the name and content of every file."""
        files = (path for path in (self.root / prefix).rglob("*") if path.is_file())
        return [(str(path.relative_to(self.root)), path.read_bytes()) for path in files]

    def put_objects(self, names):
        for name in names:
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_bytes(b"text")

    def delete(self):
        shutil.rmtree(self.root)


class Bucket:
    root = "kept/here/"

    def __init__(self, client, *, versioned=False, lockable=False):
        self.client, self.name = client, create_bucket(client, lockable=lockable)
        self.storage = build_storage_settings(client.meta.endpoint_url, self.name)
        if versioned:
            client.put_bucket_versioning(
                Bucket=self.name, VersioningConfiguration={"Status": "Enabled"}
            )

    def list_objects(self, prefix=""):
        """Return the name and content of every version. A delete marker is empty."""
        return [
            (
                version["Key"].removeprefix(self.root),
                self.read_version(version) if "Size" in version else b"",
            )
            for version in self.list_versions(prefix)
        ]

    def list_versions(self, prefix=""):
        pages = self.client.get_paginator("list_object_versions").paginate(
            Bucket=self.name, Prefix=self.root + prefix
        )
        return [
            v for page in pages for v in page.get("Versions", []) + page.get("DeleteMarkers", [])
        ]

    def get_version_parameters(self, version):
        return {"Bucket": self.name, "Key": version["Key"], "VersionId": version["VersionId"]}

    def read_version(self, version):
        return self.client.get_object(**self.get_version_parameters(version))["Body"].read()

    def put_objects(self, names):
        """moto runs in this process, and writing to its backend is much faster."""
        backend = s3_backends[DEFAULT_ACCOUNT_ID]["aws"]
        for name in names:
            if self.name in backend.buckets:
                backend.put_object(self.name, self.root + name, b"text")
            else:
                self.client.put_object(Bucket=self.name, Key=self.root + name, Body=b"text")

    def lock(self, name, status="ON"):
        for version in self.list_versions(name):
            self.client.put_object_legal_hold(
                **self.get_version_parameters(version), LegalHold={"Status": status}
            )

    def delete(self):
        for version in self.list_versions():
            self.client.delete_object(**self.get_version_parameters(version))
        self.client.delete_bucket(Bucket=self.name)
