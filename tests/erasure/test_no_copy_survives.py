"""Puts one marker in every field that stores text. After erasure, no dump or object has it."""

import io
import re
import subprocess
import zipfile

import pytest
from django.contrib.admin.models import CHANGE, LogEntry
from django.contrib.auth.models import User
from django.core.management import call_command
from django.db import connection
from psycopg.conninfo import make_conninfo

import muniment
from archive import requests
from lineage.models import Thread
from muniment.models.replays import Replay
from muniment.standalone import environment
from muniment.standalone.embedded import Cluster, programs
from tests.chat import build_request, build_system_message, build_user_message, record_exchange
from tests.erasure.scenarios import (
    erase,
    find_occurrences,
    get_call_ids,
    get_payload_ids,
    place_hold,
    record_conversation,
    run_upkeep,
)
from tests.provider import KEY, Provider, build_text_reply
from tests.staff import StaffClient, get_admin_url

MARKER = "zq-ann"


def dump_database():
    parameters = connection.get_connection_params()
    names = ("dbname", "user", "password", "host", "port")
    conninfo = make_conninfo(**{name: parameters[name] for name in names if name in parameters})
    program = programs.find_bin_directory(Cluster(environment.get_home())) / "pg_dump"
    return subprocess.check_output([program, f"--dbname={conninfo}"], text=True)


@pytest.fixture
def provider(commits, settings, tmp_path):
    """A provider whose replies contain the marker. Sealing is enabled too."""
    with Provider(lambda received: build_text_reply(received, f"{MARKER}-replayed")) as provider:
        providers = {"local": {"url": provider.url, "key": KEY}}
        sealing = {"SIGNING_KEY_FILE": tmp_path / "signing-key"}
        settings.MUNIMENT = {**settings.MUNIMENT, **sealing, "REPLAY_PROVIDERS": providers}
        call_command("muniment", "seal", "--new-key")
        yield provider


def record_calls():
    tool = {"type": "function", "function": {"name": "look_up", "description": MARKER}}
    call = record_exchange(
        build_request(
            build_system_message(f"Serving {MARKER}"),
            build_user_message(f"{MARKER}-message"),
            tools=[tool],
            user=MARKER,
        ),
        f"Hello {MARKER}",
        thread=f"{MARKER}-1",
        subject=MARKER,
        labels={"title": f"{MARKER}-title"},
        subject_labels={"email": f"{MARKER}@example.com"},
        pinned_facts={"name": MARKER},
    )
    keys = {"thread": f"{MARKER}-1", "subject": MARKER}
    summary = muniment.add_summary(f"{MARKER}-summary", covers=[1, 2], **keys)
    failing = muniment.record(
        build_request(build_system_message(summary.text), build_user_message(MARKER)),
        summary=summary,
        **keys,
    )
    with pytest.raises(RuntimeError), failing:
        raise RuntimeError(f"{MARKER}-error")
    muniment.amend(call.id, source=MARKER, note=f"{MARKER}-amendment")
    return call, failing


def store_reasons(thread):
    muniment.release(place_hold(MARKER, reason=MARKER), by="counsel", reason=MARKER)
    muniment.restrict(thread=thread, reason=MARKER, by="dpo")
    request = requests.receive(MARKER, reason=MARKER, by="dpo")
    requests.refuse(request, refusal="unverified", reason=MARKER, by="dpo")


def test_no_copy_survives_in_a_dump_or_an_object(object_store, provider, capture_signal):
    call, failing = record_calls()
    thread = Thread.objects.get(key=f"{MARKER}-1")
    call_command("muniment", "replay", "--model=next", f"--call={call.id}", "--yes")
    officer = StaffClient(User.objects.create_superuser("officer"))
    LogEntry.objects.log_actions(officer.user.pk, [thread], CHANGE)
    pages = [
        officer.open(get_admin_url("lineage_thread_change", thread.id)),
        officer.open(get_admin_url("lineage_attempt_change", call.id)),
        officer.open(get_admin_url("lineage_attempt_change", failing.id)),
        officer.open(get_admin_url("lineage_subject_change", thread.subject_id)),
        officer.open(
            get_admin_url("muniment_replayrun_change", Replay.objects.get(state="done").run_id)
        ),
        officer.open(get_admin_url("muniment_search"), {"q": MARKER}),
    ]
    download = officer.open(get_admin_url("lineage_subject_export", thread.subject_id), {})
    exported = zipfile.ZipFile(io.BytesIO(download.getvalue())).read("data.json").decode()
    list(muniment.export(MARKER, by=MARKER))
    muniment.evidence(call.id, by=MARKER)
    muniment.evidence(call.id, by=f"{MARKER}@example.com")
    store_reasons(thread)
    [other_call] = record_conversation("bob")
    assert run_upkeep() == {}
    assert all(MARKER in page.text for page in pages)
    dumped = dump_database()
    html = re.sub("</?ins>", "", "".join(page.text for page in pages))  # A diff splits the marker.
    for field in ("message", "title", "summary", "error", "amendment", "replayed"):
        copy = f"{MARKER}-{field}"
        assert copy in exported
        assert copy in html
        assert copy in dumped or copy.encode().hex() in dumped
    signals = capture_signal(muniment.subject_erased)

    erase(MARKER, reason=f"{MARKER} wrote to us", by=MARKER.upper())

    assert (
        find_occurrences(MARKER, object_store, dump_database)
        == find_occurrences(MARKER.upper(), object_store, dump_database)
        == []
    )
    assert (get_payload_ids(object_store), len(signals)) == (get_call_ids(other_call), 1)
    assert muniment.evidence(other_call.id).basis == "archived"
