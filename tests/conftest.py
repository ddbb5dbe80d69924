import gc
import json
import os
from pathlib import Path

import hypothesis
import pytest
from django.db import connection
from django.test import TransactionTestCase

from lineage.recording import state
from tests.sql import run_sql

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


def pytest_collection_finish():
    """The SDKs and the collected tests stay to the end, so the collector need not walk them."""
    gc.freeze()


@pytest.fixture(scope="session")
def django_db_setup(django_db_setup, django_db_blocker):
    """Between tests, restore the migrated rows. Flushing takes longer than most tests."""
    statements = ["SET LOCAL session_replication_role = replica"]
    with django_db_blocker.unblock():
        run_sql("CREATE SCHEMA migrated")
        for table in connection.introspection.table_names():
            statements.append(f"DELETE FROM {table}")
            if run_sql(f"SELECT 1 FROM {table} LIMIT 1"):
                run_sql(f"CREATE TABLE migrated.{table} AS TABLE {table}")
                statements.append(f"INSERT INTO {table} TABLE migrated.{table}")
    script = ";".join(statements)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(TransactionTestCase, "_fixture_teardown", lambda test: run_sql(script))
        yield


@pytest.fixture(autouse=True)
def archive_dir(settings, tmp_path_factory):
    """Each test has an empty disk archive."""
    location = tmp_path_factory.mktemp("archive")
    settings.STORAGES = {
        **settings.STORAGES,
        "muniment": {"BACKEND": "archive.stores.DiskStorage", "OPTIONS": {"location": location}},
    }
    return location


@pytest.fixture
def commits(transactional_db):
    """The database, with real commits."""
    state.clear_state_cache()


@pytest.fixture
def set_tier(settings):
    """A function that sets the tier of the organizations that the test then creates."""

    def set_default_tier(tier):
        settings.MUNIMENT = {**settings.MUNIMENT, "TIER": tier}
        return tier

    return set_default_tier


@pytest.fixture(params=["full", "lean"])
def text_tier(request, set_tier):
    return set_tier(request.param)


@pytest.fixture
def data():
    """The directory of public conversation files."""
    directory = os.environ.get("MUNIMENT_TEST_DATA")
    if not directory:
        pytest.skip("MUNIMENT_TEST_DATA does not name a directory of real conversations")
    return Path(directory)


@pytest.fixture
def json_lines(data):
    def read_json_lines(name):
        with (data / name).open(encoding="utf-8") as lines:
            return [json.loads(line) for line in lines]

    return read_json_lines
