"""Builds the bundle of a call or a receipt, sealing its records first if they are unsealed."""

import io
import json
from collections.abc import Mapping
from dataclasses import replace
from hashlib import sha256
from typing import Any
from uuid import UUID
from zipfile import ZIP_DEFLATED, ZipFile

from django.utils import timezone

from archive.evidence import Evidence
from archive.models import Receipt
from archive.rendering import format_json, render_part, render_standalone_template
from archive.seals import kinds, sealing
from archive.seals.bundles import (
    MANIFEST_FILENAME,
    MANIFEST_HEADER,
    PAGE_FILENAME,
    SEALED_DIGEST_FIELDS,
)
from archive.seals.kinds import RecordKind
from archive.seals.log import Seal, SealIntegrityError, get_verified_seal
from archive.seals.signing import Keyring, load_keyring, verify_note
from archive.search.passages import Passage
from lineage.exceptions import Unavailable
from lineage.models import Amendment, Status, Tier


def build_call_bundle(call: Evidence) -> bytes:
    """Return the ZIP file. It writes no access log entry: fetching `call` has already done so."""
    keyring = load_keyring()
    files = _get_content_files(call)
    seals = {"input": _ensure_seal(kinds.INPUT, call.id, keyring)}
    if call.status != Status.SENT or call.replies:
        seals["outcome"] = _ensure_seal(kinds.OUTCOME, call.id, keyring)
    for id in Amendment.objects.filter(attempt=call.id).values_list("id", flat=True):
        seals[f"amendment-{id}"] = _ensure_seal(kinds.AMENDMENT, UUID(int=id), keyring)

    records = {name: json.loads(seal.sealed_bytes) for name, seal in seals.items()}
    for filename, content in files.items():
        kind_name, field_name = SEALED_DIGEST_FIELDS[filename]
        if sha256(content).hexdigest() != records[kind_name][field_name]:
            raise SealIntegrityError(
                f"The call's {filename} is not what was sealed. Run `muniment verify`."
            )
    replies = [Passage(call.format, reply, index=0) for reply in call.replies]
    context = {
        "title": f"Call {call.id}",
        "call": records["input"],
        "outcome": records.get("outcome"),
        "amendments": [record for record in records.values() if "attempt_id" in record],
        "passages": map(_render_passage, call.passages if call.basis else []),
        "replies": map(_render_passage, replies),
        "held_by_provider": call.held_by_provider,
    }
    return _pack_bundle(files, seals, keyring, "archive/bundles/call.html", context)


def build_receipt_bundle(receipt: Receipt) -> bytes:
    """Return the ZIP file."""
    keyring = load_keyring()
    seal = _ensure_seal(kinds.RECEIPT, receipt.id, keyring)
    record = json.loads(seal.sealed_bytes)
    context = {
        "title": f"Receipt {receipt.id}",
        "receipt": record,
        "ground": receipt.get_ground_display(),
        "counts": record["counts"].items(),
        "providers": record["providers"].items(),
    }
    return _pack_bundle({}, {"receipt": seal}, keyring, "archive/bundles/receipt.html", context)


def _get_content_files(call: Evidence) -> dict[str, bytes]:
    """Return the request, response and replies by filename, omitting any that is not stored."""
    files = {}
    if call.stored_call.attempt["tier"] != Tier.FINGERPRINT:
        files["request.json"] = call.body
    if response := call.stored_call.get_serialized_response():
        files["response.json"] = response.encode()
    if replies := call.stored_call.get_serialized_replies():
        files["replies.json"] = kinds.join_replies(replies).encode()
    return files


def _ensure_seal(kind: RecordKind, record_id: UUID, keyring: Keyring) -> Seal:
    """Return the record's seal, signed with the current key. Seal the record first if necessary."""
    trusted_keys = keyring.trusted_keys
    if not (seal := get_verified_seal(kind, record_id, trusted_keys)):
        with sealing.extend_log() as appender:
            appender.append(kind.load_unsealed_records([record_id]))
        seal = get_verified_seal(kind, record_id, trusted_keys)
    if not seal:
        description = kind.describe_record(record_id)
        raise Unavailable(f"There is no seal on {description}: it is being deleted.")
    # The latest checkpoint may predate the key, and one key must verify the whole bundle.
    checkpoint = keyring.signing_key.sign(verify_note(seal.proof.checkpoint, trusted_keys))
    return Seal(seal.sealed_bytes, replace(seal.proof, checkpoint=checkpoint))


def _render_passage(passage: Passage) -> dict[str, Any]:
    if passage.key:
        return {"parameter": passage.key, "value": format_json(passage.value)}
    return {"role": passage.role, "parts": [render_part(part) for part in passage.parts]}


def _pack_bundle(
    content_files: Mapping[str, bytes],
    seals: Mapping[str, Seal],
    keyring: Keyring,
    template_name: str,
    context: Mapping[str, Any],
) -> bytes:
    """Zip `content_files` with the seals, the rendered page and a signed manifest."""
    key, files = keyring.signing_key, dict(content_files)
    for name, seal in seals.items():
        files[f"seals/{name}.json"] = seal.sealed_bytes
        files[f"seals/{name}.tlog-proof"] = str(seal.proof).encode()
    context = {**context, "built_at": timezone.now(), "key": key.public_key, "seals": seals.items()}
    page = render_standalone_template(template_name, context)
    files[PAGE_FILENAME] = page.encode(errors="backslashreplace")
    listing = "".join(f"{sha256(data).hexdigest()}  {name}\n" for name, data in files.items())
    files[MANIFEST_FILENAME] = key.sign(MANIFEST_HEADER + listing).encode()
    with ZipFile(buffer := io.BytesIO(), "w", ZIP_DEFLATED) as zip_file:
        for name in sorted(files):
            zip_file.writestr(name, files[name])
    return buffer.getvalue()
