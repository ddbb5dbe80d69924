"""Each test fails if a private API of Django or asyncio that `lineage.db` relies on changes."""

import asyncio

import pytest
from django.db import connection, models, transaction
from django.db.models.signals import pre_delete
from django.test.utils import CaptureQueriesContext, _TestState

import muniment
from lineage.db import pool
from lineage.db.connections import fetch_value, independent_connection, independent_transaction
from lineage.db.deletion import delete_instances, iter_referencing_fields
from lineage.db.testing import get_test_case_connection, is_under_test
from lineage.models import FrameValue, Message, Thread
from tests.chat import build_request, build_user_message, record_exchange


def test_set_running_loop_hides_the_loop_from_django_and_restores_it(commits):
    async def count_threads():
        loop = asyncio.get_running_loop()
        with independent_transaction():
            with pytest.raises(RuntimeError, match="no running event loop"):
                asyncio.get_running_loop()
            thread_count = Thread.objects.count()
        assert asyncio.get_running_loop() is loop
        return thread_count

    assert asyncio.run(count_threads()) == 0


def test_pooled_connections_use_the_time_zone_and_role_of_the_settings(commits, monkeypatch):
    connection.ensure_connection()  # Django's own connection must not take these settings.
    monkeypatch.setitem(connection.settings_dict, "TIME_ZONE", "Asia/Tokyo")
    monkeypatch.setitem(connection.settings_dict["OPTIONS"], "assume_role", "pg_monitor")
    pool.close_pool()
    try:
        with independent_connection() as pooled:
            assert fetch_value(pooled, "SHOW TimeZone") == "Asia/Tokyo"
            assert fetch_value(pooled, "SELECT current_user") == "pg_monitor"
    finally:
        pool.close_pool()


def test_django_checks_connections_out_of_the_pool_property_and_returns_them(commits):
    pool.close_pool()
    with independent_transaction():
        assert not pool.get_pool().is_idle()
    assert pool.get_pool().is_idle()


def test_django_takes_request_connections_from_connection_pools(commits):
    pool.install_request_pool()
    try:
        assert Thread.objects.count() == 0
        assert isinstance(connection.pool, pool.CheckedConnectionPool)
        assert not connection.pool.is_idle()
        connection.close()
        assert connection.pool.is_idle()
    finally:
        connection.close()
        connection.close_pool()
        del connection.settings_dict["OPTIONS"]["pool"]


def test_test_state_has_saved_data_only_under_a_test_runner(monkeypatch):
    assert is_under_test()
    monkeypatch.delattr(_TestState, "saved_data")
    assert not is_under_test()


def test_from_testcase_marks_the_transaction_of_a_test_case(db):
    assert get_test_case_connection().connection is connection.connection


def test_from_testcase_does_not_mark_an_ordinary_transaction(commits):
    with transaction.atomic():
        assert get_test_case_connection() is None


def test_candidate_relations_include_hidden_foreign_keys():
    fields = list(iter_referencing_fields(Thread))
    assert all(isinstance(field, models.ForeignKey) for field in fields)
    assert {field.related_model for field in fields} == {Thread}
    assert FrameValue._meta.get_field("thread") in fields  # Its related_name is "+".


def test_lazy_sub_objs_keeps_django_from_loading_owned_rows(commits):
    record_exchange(build_request(build_user_message("Hi")))
    with CaptureQueriesContext(connection) as queries:
        Thread.objects.get().delete()
    assert not [query for query in queries if query["sql"].startswith('SELECT "lineage_message"')]
    assert not Message.objects.exists()


def test_collector_deletes_instances_and_passes_the_origin_to_signals(commits):
    thread, origin, origins = muniment.thread("t", subject="s"), object(), []

    def store_origin(origin, **kwargs):
        origins.append(origin)

    pre_delete.connect(store_origin, sender=Thread)
    try:
        with transaction.atomic():
            assert delete_instances([thread], origin=origin) == {"lineage.Thread": 1}
    finally:
        pre_delete.disconnect(store_origin, sender=Thread)
    assert origins == [origin]
    assert not Thread.objects.exists()
