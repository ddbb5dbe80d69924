import pytest
from django.apps import apps
from django.core.management import call_command
from django.db import IntegrityError

import muniment
from lineage.fields import CascadeConstraint, OwnerForeignKey
from lineage.models import Attempt, ErasedKey, Message, Subject, Thread
from tests.rules.statements import copy_row
from tests.sql import assert_refused, run_sql

TABLES = [model._meta.db_table for model in apps.get_app_config("lineage").get_models()]
OWNED_TABLES = ["message", "snapshot", "framevalue", "attempt", "amendment"]
DELETIONS = {
    "thread by SQL": lambda: run_sql("DELETE FROM lineage_thread"),
    "thread by ORM": lambda: Thread.objects.get().delete(),
    "subject by SQL": lambda: run_sql("DELETE FROM lineage_subject"),
    "subject by ORM": lambda: Subject.objects.all().delete(),
}


@pytest.mark.parametrize("route", DELETIONS)
def test_deleting_a_thread_cascades_to_all_its_rows(thread, route):
    muniment.amend(thread.attempts.first().id, source="billing", cost=1)
    count = " + ".join(f"(SELECT count(*) > 0 FROM lineage_{name})::int" for name in OWNED_TABLES)
    assert run_sql(f"SELECT {count}") == [(len(OWNED_TABLES),)]
    DELETIONS[route]()
    assert run_sql(f"SELECT {count}") == [(0,)]


def test_a_side_thread_is_deleted_with_its_parent(thread):
    copy_row(thread, key="replay", parent_id=thread.id)
    thread.delete()
    assert not Thread.objects.exists()


@pytest.mark.parametrize("table", ["snapshot", "framevalue", "attempt"])
def test_owned_rows_are_deleted_only_with_their_thread(thread, table):
    assert_refused("whole thread", f"DELETE FROM lineage_{table}")


def test_the_orm_cannot_delete_owned_rows_either(thread):
    for rows in (Attempt.objects.all(), Message.objects.filter(seq=1)):
        with pytest.raises(IntegrityError):
            rows.delete()


@pytest.mark.parametrize("table", TABLES)
def test_truncate_is_refused(thread, table):
    assert_refused("never truncated", f"TRUNCATE {table} CASCADE")


@pytest.mark.parametrize("held", ["thread", "subject"])
@pytest.mark.parametrize("route", DELETIONS)
def test_a_hold_stops_every_route(thread, held, route):
    run_sql(f"UPDATE lineage_{held} SET held = true")
    with pytest.raises(IntegrityError, match="on hold"):
        DELETIONS[route]()


def test_a_thread_cannot_be_moved(thread, other_thread):
    move = "UPDATE lineage_thread SET {} = %s WHERE id = %s"
    assert_refused("keeps its", move.format("subject_id"), None, thread.id)
    assert_refused(
        "keeps its", move.format("organization_id"), other_thread.organization_id, thread.id
    )
    assert_refused("keeps its", move.format("key"), "renamed", thread.id)
    assert_refused("keeps its", "UPDATE lineage_subject SET key = key || '2'")
    assert_refused("keeps its", "UPDATE lineage_organization SET slug = slug || '2'")


def test_a_thread_stays_with_its_subjects_organization(thread, other_thread):
    for invalid_columns in (
        {"subject_id": other_thread.subject_id},
        {"parent_id": other_thread.id},
    ):
        with pytest.raises(IntegrityError, match="belongs elsewhere"):
            copy_row(thread, key="copy", **invalid_columns)


def test_an_erased_key_is_never_deleted_or_changed(thread):
    ErasedKey.objects.create(organization=thread.organization, hash="00")
    assert_refused("never deleted", "DELETE FROM lineage_erasedkey")
    assert_refused("never change", "UPDATE lineage_erasedkey SET hash = '\\x01'")


def test_every_owner_has_its_foreign_key():
    for model in apps.get_models():
        owners = {
            field.name for field in model._meta.local_fields if isinstance(field, OwnerForeignKey)
        }
        keys = {key.field for key in model._meta.constraints if isinstance(key, CascadeConstraint)}
        assert owners == keys, model


def test_the_migrations_match_the_models(db):
    call_command("makemigrations", check=True, dry_run=True, verbosity=0)
