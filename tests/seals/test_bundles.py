"""Building evidence bundles, and verifying them with only the public key."""

import json
import os
import shutil
import subprocess
import sys
from base64 import b64decode
from hashlib import sha256
from zipfile import ZipFile

import pytest
from django.core.management import CommandError

import muniment
from archive.models import Access
from archive.seals import signing
from archive.seals.bundles import MANIFEST_HEADER, verifier
from archive.seals.sealing import seal_records
from archive.seals.signing import SigningKey
from lineage import serialization
from tests.chat import build_completion, build_request, build_user_message, record_exchange
from tests.seals.tampering import execute_without_triggers, record_dispute


@pytest.fixture
def create_bundle(key, run_command, tmp_path):
    def create_bundle(id):
        run_command("bundle", id, "--out", tmp_path / "bundle.zip")
        return tmp_path / "bundle.zip"

    return create_bundle


@pytest.fixture
def call(key):
    call = record_dispute()[1]
    muniment.amend(call.id, source="billing", cache_read_tokens=900)
    return call


def read_zip(path):
    with ZipFile(path) as bundle:
        return {name: bundle.read(name) for name in bundle.namelist()}


def write_zip(path, files):
    with ZipFile(path, "w") as bundle:
        for name, data in files.items():
            bundle.writestr(name, data)


def test_a_bundle_holds_the_exact_call_and_is_checked_with_no_database(
    call, key, create_bundle, tmp_path
):
    files = read_zip(path := create_bundle(call.id))
    assert files["request.json"] == serialization.serialize(call.request).encode()
    assert json.loads(files["response.json"]) == build_completion("Yes.")
    page = files["evidence.html"].decode()
    assert (
        page.index("Be brief.") < page.index("82.40") < page.index("Yes.") < page.index("billing")
    )
    assert path.stat().st_mode & 0o777 == 0o600
    assert Access.objects.values_list("action", "call_id").get() == ("export", call.id)

    environment = {"PATH": os.environ["PATH"], "MUNIMENT_HOME": str(tmp_path / "none")}
    arguments = [sys.executable, "-m", "muniment", "verify", path, "--key", str(key)]
    process = subprocess.run(arguments, env=environment, capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, "")
    assert f"the outcome of call {call.id}" in process.stdout
    assert not (tmp_path / "none").exists()


def test_the_documented_procedure_links_the_request_to_the_leaf(call, create_bundle):
    files = read_zip(create_bundle(call.id))
    record = files["seals/input.json"]
    assert json.loads(record)["digest"] == sha256(files["request.json"]).hexdigest()
    extra = b64decode(files["seals/input.tlog-proof"].split(b"\n")[1].removeprefix(b"extra "))
    assert extra[16:].split()[-1].decode() == sha256(extra[:16] + record).hexdigest()


def test_any_file_that_is_changed_removed_or_added_is_named(call, key, create_bundle):
    files = read_zip(path := create_bundle(call.id))
    for name in files:
        write_zip(path, {**files, name: b" " + files[name]})
        assert verifier.verify_bundle(path, [key]).findings[0].startswith(f"altered: {name}")
    for name in files.keys() - {"manifest.txt"}:
        write_zip(path, {other: files[other] for other in files.keys() - {name}})
        assert verifier.verify_bundle(path, [key]).findings[0].startswith(f"missing: {name}")
    write_zip(path, {**files, "more.html": b""})
    assert verifier.verify_bundle(path, [key]).findings[0].startswith("planted: more.html")


def test_a_new_manifest_does_not_cover_a_changed_request(call, key, create_bundle):
    files = read_zip(path := create_bundle(call.id))
    files["request.json"] = files["request.json"].replace(b"82.40", b"28.40")
    del files["manifest.txt"]
    listing = "".join(f"{sha256(data).hexdigest()}  {name}\n" for name, data in files.items())
    write_zip(
        path,
        {
            **files,
            "manifest.txt": signing.load_keyring().signing_key.sign(MANIFEST_HEADER + listing),
        },
    )
    (finding,) = verifier.verify_bundle(path, [key]).findings
    assert finding == "altered: request.json: It does not match the digest that was sealed."


def test_only_the_signers_public_key_is_accepted(
    call, key, key_file, create_bundle, run_command, tmp_path
):
    path = create_bundle(call.id)
    for arguments, cause in [
        ([], "cannot vouch for itself"),
        (["--key", SigningKey.generate(key.name).public_key], "cannot be trusted"),
        (["--key", "nonsense"], "looks like"),
        (["--key", key_file], "private key"),
    ]:
        with pytest.raises(CommandError, match=cause):
            run_command("verify", path, *arguments)
    (tmp_path / "key.txt").write_text(f"{key}\r\n", encoding="utf-8-sig")
    assert "intact" in run_command("verify", path, "--key", tmp_path / "key.txt")


def test_the_latest_key_verifies_records_that_a_retired_key_sealed(call, create_bundle):
    seal_records()
    latest_key = signing.rotate_signing_key().signing_key.public_key
    assert verifier.verify_bundle(create_bundle(call.id), [latest_key]).findings == []


def test_a_bundle_may_be_unpacked_and_zipped_again(call, key, create_bundle, tmp_path):
    shutil.unpack_archive(create_bundle(call.id), tmp_path / "out/evidence")
    (tmp_path / "out/evidence/.DS_Store").touch()
    rezipped = shutil.make_archive(tmp_path / "again", "zip", tmp_path / "out")
    for path in (tmp_path / "out", tmp_path / rezipped):
        report = verifier.verify_bundle(path, [key])
        assert (report.findings, len(report.entries)) == ([], 3)


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_a_malformed_zip_file_is_refused(call, key, create_bundle, monkeypatch):
    zip_bytes = (path := create_bundle(call.id)).read_bytes()
    with ZipFile(path, "a") as bundle:
        bundle.writestr("request.json", "{}")
    with pytest.raises(muniment.InvalidRequest, match="two files of one name"):
        verifier.verify_bundle(path, [key])
    monkeypatch.setattr(verifier, "MAX_BYTES", 1000)
    with pytest.raises(muniment.InvalidRequest, match="at most"):
        verifier.verify_bundle(path, [key])
    path.write_bytes(zip_bytes[:-30])
    with pytest.raises(muniment.InvalidRequest, match="not a readable ZIP"):
        verifier.verify_bundle(path, [key])


def test_no_bundle_is_made_of_an_altered_call(call, create_bundle, tmp_path):
    seal_records()
    execute_without_triggers("UPDATE lineage_message SET text = 'Nay.' WHERE text = 'Yes.'")
    with pytest.raises(CommandError, match="is broken"):
        create_bundle(call.id)
    assert not (tmp_path / "bundle.zip").exists()


def test_a_receipt_has_a_bundle_without_the_subject_key(call, key, create_bundle):
    receipt = muniment.erase("customer-1", reason="Asked", by="ada")
    files = read_zip(path := create_bundle(receipt.id))
    assert json.loads(files["seals/receipt.json"])["counts"]["calls"] == 2
    assert b"openai: 2 calls" in files["evidence.html"]
    assert b"customer-1" not in b"".join(files.values())
    assert verifier.verify_bundle(path, [key]).findings == []


def test_a_call_without_text_or_without_an_outcome_has_a_bundle(key, create_bundle, set_tier):
    set_tier("fingerprint")
    with muniment.record(
        build_request(build_user_message("Hello")), thread="t", subject="s"
    ) as call:
        path = create_bundle(call.id)
    assert "request.json" not in read_zip(path)
    assert [entry.kind for entry in verifier.verify_bundle(path, [key]).entries] == ["input"]


def test_the_page_escapes_message_text(key, create_bundle):
    image = {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}
    call = record_exchange(
        build_request(build_user_message("<script>\0\ud800"), build_user_message([image])),
        "<img src=x>",
        subject="<b>",
    )
    page = read_zip(create_bundle(call.id))["evidence.html"].decode()
    assert not [tag for tag in ("<script", "<img", "<b>", "\0") if tag in page]
    assert "&lt;script&gt;" in page


def test_the_page_shows_parameters_and_tool_calls_but_embeds_no_file(key, create_bundle):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw0KGgo="}}
    function = {"name": "get_order", "arguments": '{"id": 4812}'}
    tool_call = {"id": "call-1", "type": "function", "function": function}
    reply = {"role": "assistant", "content": None, "tool_calls": [tool_call]}
    request = build_request(build_user_message([image])) | {"temperature": 0.25}
    page = read_zip(create_bundle(record_exchange(request, reply).id))["evidence.html"].decode()
    for expected in ("Parameter: temperature", "0.25", "Tool call get_order", "4812"):
        assert expected in page
    assert "The file is in request.json" in page
    assert "iVBORw0KGgo" not in page


def test_a_projects_templates_do_not_override_the_page(call, create_bundle, settings, tmp_path):
    override = tmp_path / "templates/archive/bundles/call.html"
    override.parent.mkdir(parents=True)
    override.write_text("Overridden")
    settings.TEMPLATES = [settings.TEMPLATES[0] | {"DIRS": [tmp_path / "templates"]}]
    assert b"Evidence of a model call" in read_zip(create_bundle(call.id))["evidence.html"]


def test_a_bundle_that_cannot_be_written_is_not_logged_as_an_export(call, run_command, tmp_path):
    with pytest.raises(CommandError, match="No such file or directory"):
        run_command("bundle", call.id, "--out", tmp_path / "missing/bundle.zip")
    assert not Access.objects.exists()
