"""What programs written for release 0.1.0 rely on: import paths, the API's names and `--json` keys.

0.1.0-surface.json was taken from that release. A later release may add names, but not lose any.
"""

import inspect
import io
import json
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name
from unittest.mock import Mock

import pytest
from django.core.management import CommandError, call_command
from django.test import Client

import muniment
from lineage.recording import writer
from tests.provider import KEY, Provider

SURFACE = json.loads((Path(__file__).parent / "0.1.0-surface.json").read_text())
REQUEST = {"model": "gpt-4o", "messages": [{"role": "user", "content": "I paid 82.40."}]}
RESPONSE = {"id": "reply-1", "choices": [{"message": {"role": "assistant", "content": "Noted."}}]}
UNKNOWN_ID = "01900000-0000-7000-8000-000000000000"


def run_command(*arguments):
    """Return the JSON that a command prints, whatever its exit status."""
    output = io.StringIO()
    with suppress(CommandError):
        call_command("muniment", *map(str, arguments), "--json", stdout=output)
    return json.loads(output.getvalue())


def list_key_paths(value, prefix=""):
    if isinstance(value, list):
        return {path for item in value for path in list_key_paths(item, prefix)}
    if not isinstance(value, dict):
        return set()
    nested = (list_key_paths(item, f"{prefix}{key}.") for key, item in value.items())
    return {prefix + key for key in value}.union(*nested)


def record_call(thread, subject):
    with muniment.record(REQUEST, thread=thread, subject=subject) as call:
        call.settle(RESPONSE)
    return call


@pytest.mark.parametrize(("path", "parameters"), SURFACE["import_paths"].items())
def test_an_import_path_resolves_and_keeps_its_parameters(path, parameters):
    resolved = resolve_name(path)
    if parameters:
        assert list(inspect.signature(resolved).parameters)[: len(parameters)] == parameters


def test_the_write_functions_keep_their_argument_keys(commits, monkeypatch):
    """A process of the last release settles its open calls through the migrated functions."""
    fetch_value = Mock(wraps=writer.fetch_value)
    monkeypatch.setattr(writer, "fetch_value", fetch_value)

    record_call("ticket-1", "customer-1")

    record, settle = [json.loads(call.args[2]) for call in fetch_value.call_args_list]
    assert record.keys() == {
        *("lock_timeout", "version", "last_message_id", "org_named", "attempt"),
        *("source", "highest", "messages", "snapshots", "frame_values"),
    }
    assert settle.keys() == {"lock_timeout", "keep", "shape", "replies", "alternatives", "attempt"}
    assert settle["keep"] == "everything"


def describe_openapi():
    document = Client().get("/api/v1/openapi.json").json()
    operations = {
        f"{method.upper()} {path}": operation["operationId"]
        for path, methods in document["paths"].items()
        for method, operation in methods.items()
    }
    schemas = {
        name: sorted(schema.get("properties") or schema["enum"])
        for name, schema in document["components"]["schemas"].items()
    }
    return operations, schemas


def test_operation_ids_and_schemas_keep_their_names():
    operations, schemas = describe_openapi()
    assert operations.items() >= SURFACE["operation_ids"].items()
    for name, fields in SURFACE["schemas"].items():
        assert set(schemas[name]) >= set(fields), name


def test_problems_keep_their_urns(commits, set_tier):
    def create_client(*scopes):
        return Client(headers={"Muniment-Key": run_command("key", "--scope", *scopes)["key"]})

    def post(path, key="", **body):
        headers = {"Idempotency-Key": key} if key else {}
        return client.post(f"/api/v1/{path}", body, "application/json", headers=headers)

    def take_turn(thread, key="", **options):
        body = {"thread": thread, "subject": "turns", "model": "m", "message": "Hi " * 500}
        return post("turns", key, **body, **options)

    client = create_client("record", "read", "erase")
    settled = record_call("settled", "settled")
    for name in ("held", "restricted", "erased"):
        record_call(name, name)
    muniment.hold("held", reason="Dispute", by="officer")
    muniment.restrict("restricted", reason="Dispute", by="officer")
    muniment.erase("erased", reason="Letter", by="officer")
    take_turn("busy", key="first")

    responses = {
        "unknown-key": Client().get("/api/v1/threads"),
        "out-of-scope": create_client("record").get("/api/v1/threads"),
        "restricted": post("calls", thread="restricted", subject="restricted", request=REQUEST),
        "not-found": client.get(f"/api/v1/calls/{UNKNOWN_ID}"),
        "nothing-matched": post("holds", subject="nobody", reason="Dispute"),
        "already-settled": post(f"calls/{settled.id}/settle", failure="timeout"),
        "conflict": take_turn("busy"),
        "duplicate": take_turn("busy", key="first"),
        "on-hold": post("erasures", subject="held", reason="Letter"),
        "erased": post("calls", thread="erased", subject="erased", request=REQUEST),
        "invalid-request": post("calls"),
        "overflow": take_turn("long", context_window=100),
    }
    organization = muniment.thread("settled", subject="settled").organization
    organization.tier = "fingerprint"
    organization.save()
    textless = record_call("textless", "textless")
    responses["no-proven-input"] = client.get(f"/api/v1/calls/{textless.id}/request")

    urns = {name: response.json()["type"] for name, response in responses.items()}
    assert urns == {name: f"urn:muniment:{name}" for name in responses}


def collect_command_keys(settings, directory, provider):
    """Run every command that takes `--json`, and return the key paths that each printed."""
    settings.MUNIMENT = {
        **settings.MUNIMENT,
        "SIGNING_KEY_FILE": directory / "signing-key",
        "REPLAY_PROVIDERS": {"local": {"url": provider.url, "key": KEY}},
    }
    call, _ = record_call("ticket-1", "customer-1"), record_call("ticket-2", "customer-2")
    conversations, usage = directory / "conversations.jsonl", directory / "usage.csv"
    conversations.write_text(f'{json.dumps(REQUEST)}\n{{"messages": 1}}\n')
    usage.write_text("response_id,input_tokens\nreply-1,5\nreply-2,5\nreply-3,many\n")
    public_key = run_command("seal", "--new-key")["public_key"]
    commands = {
        "show": ["show", call.id],
        "key": ["key"],
        "key --list": ["key", "--list"],
        "import": ["import", conversations, "--subject", "customer-3"],
        "reconcile": ["reconcile", usage],
        "replay --dry-run": ["replay", "--model", "candidate", "--dry-run"],
        "replay --export": ["replay", "--export", directory / "calls.jsonl"],
        "replay": ["replay", "--model", "candidate", "--yes"],
        "export": ["export", "customer-1", "--out", directory / "export.zip"],
        "seal": ["seal"],
        "seal --public-key": ["seal", "--public-key"],
        "seal --recover": ["seal", "--recover"],
        "bundle": ["bundle", call.id, "--out", directory / "bundle.zip"],
        "verify FILE": ["verify", directory / "bundle.zip", "--key", public_key],
        "hold": ["hold", "--thread", "ticket-1", "--reason", "Dispute"],
        "hold --list": ["hold", "customer-1", "--list"],
        "verify": ["verify"],
        "erase, unconfirmed": ["erase", "customer-1", "--reason", "Letter"],
        "hold --release": ["hold", "--thread", "ticket-1", "--release"],
        "erase": ["erase", "customer-1", "--reason", "Letter", "--yes"],
        "upkeep": ["upkeep", "--once"],
    }
    return {name: list_key_paths(run_command(*arguments)) for name, arguments in commands.items()}


def test_commands_keep_their_json_keys(commits, settings, tmp_path):
    with Provider() as provider:
        actual = collect_command_keys(settings, tmp_path, provider)
    missing = {name: set(keys) - actual[name] for name, keys in SURFACE["json_keys"].items()}
    assert missing == {name: set() for name in actual}


def test_upkeep_keeps_its_task_names(commits):
    assert {run["chore"] for run in run_command("upkeep", "--once")} >= set(SURFACE["upkeep_tasks"])
