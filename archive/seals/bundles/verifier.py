"""Verifies a bundle, zipped or unpacked, without a database. No key inside it is trusted."""

import json
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

from archive.seals.bundles import MANIFEST_FILENAME, MANIFEST_HEADER, SEALED_DIGEST_FIELDS
from archive.seals.log import LeafEntry, Seal
from archive.seals.signing import InclusionProof, PublicKey, VerificationError, verify_note
from lineage.exceptions import InvalidRequest

MAX_BYTES = 2**30
MAX_FILES = 10_000

_FILE_MANAGER_METADATA = {"__MACOSX", ".DS_Store", "Thumbs.db", "desktop.ini"}


@dataclass
class BundleReport:
    entries: list[LeafEntry] = field(default_factory=list)
    """The leaf of each record whose seal is valid."""
    findings: list[str] = field(default_factory=list)
    """Empty if the bundle is intact."""


def verify_bundle(path: Path, trusted_keys: Sequence[PublicKey]) -> BundleReport:
    """Verify the ZIP file or directory at `path`. Raise `InvalidRequest` if it is not a bundle."""
    files = _strip_root_directory(_read_directory(path) if path.is_dir() else _read_zip(path))
    try:
        report = BundleReport(findings=_check_manifest(files, trusted_keys))
    except VerificationError as error:
        return BundleReport(findings=[f"altered: {MANIFEST_FILENAME}: {error}"])

    records = []
    for proof_name in [name for name in files if name.endswith(".tlog-proof")]:
        record_name = proof_name.removesuffix("tlog-proof") + "json"
        try:
            proof = InclusionProof.parse(files[proof_name].decode(errors="replace"))
            seal = Seal(files.get(record_name, b""), proof)
            seal.verify(trusted_keys)
        except VerificationError as error:
            report.findings.append(f"altered: {record_name}: {error}")
        else:
            report.entries.append(seal.entry)
            records.append({**json.loads(seal.sealed_bytes), "kind": seal.entry.kind})
    report.findings += _check_sealed_digests(files, records)
    return report


def _check_manifest(files: dict[str, bytes], trusted_keys: Sequence[PublicKey]) -> list[str]:
    """Return a finding for each file that was added, removed or changed."""
    text = verify_note(files[MANIFEST_FILENAME].decode(errors="replace"), trusted_keys)
    if not text.startswith(MANIFEST_HEADER):
        raise VerificationError("It is not a manifest that this release knows.")
    lines = (line.partition("  ") for line in text.removeprefix(MANIFEST_HEADER).splitlines())
    digests = {name: digest for digest, _, name in lines}
    unlisted_names = sorted(files.keys() - {MANIFEST_FILENAME, *digests})
    findings = [f"planted: {name}: The manifest does not list it." for name in unlisted_names]
    for name, digest in digests.items():
        if name not in files:
            findings.append(f"missing: {name}: The manifest lists it.")
        elif sha256(files[name]).hexdigest() != digest:
            findings.append(f"altered: {name}: It does not match the manifest.")
    return findings


def _check_sealed_digests(files: dict[str, bytes], records: list[dict[str, Any]]) -> Iterator[str]:
    """Yield the findings that a key holder could not hide by signing a new manifest."""
    if len({record.get("attempt_id", record["id"]) for record in records}) != 1:
        yield "missing: seals: A bundle needs the proven records of one call or one receipt."
    for name, (kind_name, field_name) in SEALED_DIGEST_FIELDS.items():
        digests = [record[field_name] for record in records if record["kind"] == kind_name]
        if name in files and digests != [sha256(files[name]).hexdigest()]:
            yield f"altered: {name}: It does not match the digest that was sealed."


def _read_directory(directory: Path) -> list[tuple[str, bytes]]:
    paths = [path for path in directory.rglob("*") if path.is_file()]
    _validate_sizes([path.stat().st_size for path in paths])
    return [(path.relative_to(directory).as_posix(), path.read_bytes()) for path in paths]


def _read_zip(path: Path) -> list[tuple[str, bytes]]:
    try:
        with ZipFile(path) as zip_file:
            members = [member for member in zip_file.infolist() if not member.is_dir()]
            _validate_sizes([member.file_size for member in members])
            # `read(size)` never inflates more than `size`, even if the declared size is false.
            return [
                (member.filename, zip_file.open(member).read(member.file_size))
                for member in members
            ]
    except BadZipFile, EOFError, RuntimeError, ValueError, zlib.error:
        raise InvalidRequest(f"{path} is not a readable ZIP file.") from None


def _validate_sizes(file_sizes: list[int]) -> None:
    if len(file_sizes) > MAX_FILES or sum(file_sizes) > MAX_BYTES:
        raise InvalidRequest(f"A bundle holds at most {MAX_FILES:,} files and 1 GiB.")


def _strip_root_directory(files: list[tuple[str, bytes]]) -> dict[str, bytes]:
    """Return the files by their path from the manifest, which re-zipping may have nested."""
    files = [
        (name, data) for name, data in files if _FILE_MANAGER_METADATA.isdisjoint(name.split("/"))
    ]
    manifest_names = [name for name, _ in files if name.split("/")[-1] == MANIFEST_FILENAME]
    if len(manifest_names) != 1:
        raise InvalidRequest(f"This is not an evidence bundle: it needs one {MANIFEST_FILENAME}.")
    root = manifest_names[0].removesuffix(MANIFEST_FILENAME)
    files_by_name = {name.removeprefix(root): data for name, data in files}
    if len(files_by_name) < len(files):
        raise InvalidRequest("The bundle holds two files of one name, so it cannot be trusted.")
    return files_by_name
