"""A host's rows that reference Muniment's follow their own `on_delete`."""

from types import SimpleNamespace

import pytest
from django.apps import apps
from django.db import connection, models

import muniment
from archive import erasure, retention
from archive.erasure.scope import HostRows
from lineage.models import Attempt, Message, Subject, Thread
from tests.erasure.scenarios import erase, get_thread_keys, record_conversation, run_upkeep

HOST = "humanize"  # An installed app with no models, used as the host's app.


@pytest.fixture
def host(commits):
    def create_model(name, to, on_delete):
        fields = {"target": models.ForeignKey(to, on_delete, null=True, related_name="+")}
        meta = type("Meta", (), {"app_label": HOST})
        return type(name, (models.Model,), {**fields, "Meta": meta, "__module__": __name__})

    rating = create_model("Rating", Message, models.CASCADE)
    host_models = [
        rating,
        create_model("Comment", rating, models.CASCADE),
        create_model("Ticket", Thread, models.SET_NULL),
        create_model("Profile", Subject, models.CASCADE),
        create_model("Refund", Attempt, models.PROTECT),
    ]
    with connection.schema_editor() as editor:
        for each in host_models:
            editor.create_model(each)
    yield SimpleNamespace(**{each.__name__: each.objects for each in host_models})
    with connection.schema_editor() as editor:
        for each in reversed(host_models):
            editor.delete_model(each)
    apps.all_models[HOST].clear()
    apps.clear_cache()


def test_the_preview_lists_host_rows_and_the_erasure_applies_on_delete(host):
    for subject in ("ann", "bob"):
        record_conversation(subject)
        thread = Thread.objects.get(subject__key=subject)
        host.Comment.create(target=host.Rating.create(target=thread.messages.last()))
        host.Ticket.create(target=thread)
        host.Profile.create(target=thread.subject)

    assert set(erasure.preview("ann").host_rows) == {
        HostRows("humanize.Rating", "target", 1, "deleted"),
        HostRows("humanize.Comment", "target", 1, "deleted"),
        HostRows("humanize.Profile", "target", 1, "deleted"),
        HostRows("humanize.Ticket", "target", 1, "unlinked"),
    }
    receipt = erase("ann")

    assert [receipt.counts[f"humanize.{name}"] for name in ("Rating", "Comment", "Profile")] == [
        1
    ] * 3
    assert [rows.count() for rows in (host.Rating, host.Comment, host.Profile)] == [1] * 3
    assert (host.Ticket.count(), host.Ticket.filter(target=None).count()) == (2, 1)


def test_a_protected_row_keeps_its_own_thread_and_the_erasure_open(host):
    refund = host.Refund.create(target_id=record_conversation("ann", "refunded")[0].id)
    record_conversation("ann", "other")
    assert erasure.preview("ann").host_rows == [
        HostRows("humanize.Refund", "target", 1, "in the way")
    ]

    with pytest.raises(muniment.Pending, match=r"humanize\.Refund protect"):
        erase("ann")
    assert get_thread_keys() == ["refunded"]

    refund.delete()
    assert (run_upkeep(), Subject.objects.count()) == ({}, 0)


def test_a_protected_row_stops_only_its_own_thread_from_expiring(host, advance_clock):
    host.Refund.create(target_id=record_conversation("ann", "refunded")[0].id)
    record_conversation("bob")
    retention.sign_schedule(by="dpo", payload_days=90, text_days=10)
    advance_clock(days=11)

    assert "humanize.Refund" in run_upkeep()["expire text"]
    assert get_thread_keys() == ["refunded"]
