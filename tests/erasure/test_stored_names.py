"""Names that are stored or sent as JSON keys. Renaming one breaks stored data or clients."""

import json
from dataclasses import fields

import pytest

from archive.erasure.scope import HostRows, Preview
from archive.maintenance import PERIODIC_TASKS
from archive.search.phrases import Excerpt
from archive.search.verdicts import Place, Shown
from tests.erasure.scenarios import erase, record_conversation


@pytest.mark.parametrize(
    ("dataclass", "expected"),
    [
        (Preview, "counts holds host_rows providers exports needs_second_person out_of_reach"),
        (HostRows, "model field count fate"),
        (Shown, "verdict places near unsearched"),
        (Place, "where seq role excerpt difference"),
        (Excerpt, "before match after"),
    ],
)
def test_dataclass_fields(dataclass, expected):
    assert [field.name for field in fields(dataclass)] == expected.split()


def test_periodic_task_names():
    assert [task.name for task in PERIODIC_TASKS] == [
        *("seal", "reapply erasures", "finish erasures"),
        *("expire text", "expire payloads", "expire stubs", "expire subjects"),
        *("delete objects", "delete late objects"),
    ]


def test_journal_entry_name_and_keys(commits, disk_store):
    record_conversation("ann")
    receipt = erase("ann")

    [(name, content)] = disk_store.list_objects("erasures/")

    assert name == f"erasures/{receipt.organization_id}/{receipt.id}"
    assert list(json.loads(content.partition(b"\n")[2])) == [
        *("subject_id", "thread_id", "subject_hash", "thread_hash", "ground", "received_on"),
        *("due_on", "requested_by", "requested_at", "needs_second_person", "approved_by"),
        *("refusal", "refused_by", "closed_at", "complete", "threads"),
    ]
