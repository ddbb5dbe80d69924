"""The documented deployment: one role owns the tables, and another runs the application."""

import os
import secrets
import subprocess
import sys
from urllib.parse import quote, urlencode

import psycopg
import pytest
from django.db import connection, transaction

from archive.seals import privileges
from lineage.exceptions import InvalidRequest
from tests.sql import run_sql

APPLICATION_SCRIPT = """
import muniment
from django.core.management import call_command
from tests.chat import build_request, build_user_message, record_exchange

muniment.setup()
for number in range(3):
    request = build_request(build_user_message("Hello"))
    call = record_exchange(request, thread=f"ticket-{number}", subject=f"customer-{number}")
muniment.amend(call.id, source="billing", cost=1)
muniment.release(muniment.hold("customer-0", reason="A claim", by="ada"), by="ada")
call_command("muniment", "seal", "--new-key")
call_command("muniment", "seal")
muniment.erase("customer-0", reason="Asked", by="ada")
muniment.thread("ticket-1", subject="customer-1").delete()
call_command("muniment", "bundle", str(call.id), "--out", "%s")
call_command("muniment", "upkeep", "--once")
call_command("muniment", "seal", "--recover")
call_command("muniment", "verify")
"""
OWNER_SCRIPT = """
import muniment
from django.core.management import call_command

muniment.setup()
call_command("muniment", "migrate")
call_command("muniment", "grant", "%s")
"""


@pytest.fixture
def production_database(transactional_db):
    """A new database on the suite's server, and a function that returns each role's URL."""
    name, password = f"least_{secrets.token_hex(4)}", secrets.token_hex(8)
    for role in ("owner", "app"):
        run_sql(f"CREATE ROLE {name}_{role} LOGIN PASSWORD '{password}'")
    run_sql(f"CREATE DATABASE {name} OWNER {name}_owner")
    server = connection.connection.info
    query = urlencode({"host": server.host, "port": server.port}, quote_via=quote)
    yield name, lambda role: f"postgresql://{name}_{role}:{password}@/{name}?{query}"
    run_sql(f"DROP DATABASE {name} WITH (FORCE)")
    run_sql(f"DROP ROLE {name}_app, {name}_owner")


def test_the_application_does_all_its_work_and_cannot_disable_a_trigger(
    production_database, tmp_path
):
    name, get_url = production_database
    for role, script in (
        ("owner", OWNER_SCRIPT % f"{name}_app"),
        ("app", APPLICATION_SCRIPT % (tmp_path / "bundle.zip")),
    ):
        env = {**os.environ, "MUNIMENT_HOME": str(tmp_path), "MUNIMENT_DATABASE_URL": get_url(role)}
        env.pop("DJANGO_SETTINGS_MODULE", None)
        process = subprocess.run(
            [sys.executable, "-c", script], env=env, capture_output=True, text=True
        )
        assert process.returncode == 0, process.stderr
    assert process.stdout.endswith("No damage found.\n")

    with psycopg.connect(get_url("owner"), autocommit=True) as owner:
        owner.execute("CREATE TABLE from_a_later_migration (id serial)")
    with psycopg.connect(get_url("app"), autocommit=True) as app:
        app.execute("INSERT INTO from_a_later_migration DEFAULT VALUES")
        cursor = app.execute("SELECT tgname FROM pg_trigger WHERE tgname LIKE '%referenced_never%'")
        (trigger,) = cursor.fetchone()
        for statement in (
            "ALTER TABLE lineage_message DISABLE TRIGGER USER",
            f"DROP TRIGGER {trigger} ON lineage_message",
            f"DROP FUNCTION {trigger} CASCADE",
            f"CREATE OR REPLACE FUNCTION {trigger}() RETURNS trigger AS '' LANGUAGE plpgsql",
            f"CREATE TRIGGER mine BEFORE INSERT ON archive_leaf EXECUTE FUNCTION {trigger}()",
            "SET session_replication_role = replica",
            f"SET ROLE {name}_owner",
            "TRUNCATE archive_leaf",
            "DROP TABLE archive_leaf",
            "DROP SCHEMA public CASCADE",
        ):
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                app.execute(statement)
        app.execute("SET pgtrigger.ignore = '{%s}'" % trigger)  # noqa: UP031
        with pytest.raises(psycopg.IntegrityError):
            app.execute("UPDATE lineage_message SET text = 'Changed'")


@pytest.mark.parametrize(
    ("change", "privilege"),
    [
        ("ALTER ROLE candidate SUPERUSER", "superuser"),
        ("ALTER ROLE candidate CREATEROLE", "create roles"),
        ("ALTER TABLE archive_leaf OWNER TO candidate", "owns a table"),
        ("ALTER FUNCTION lineage_call OWNER TO candidate", "owns a function"),
        ("GRANT CREATE ON SCHEMA public TO candidate", "create objects"),
        ("GRANT TRIGGER ON archive_leaf TO candidate", "add triggers"),
        ("GRANT SET ON PARAMETER session_replication_role TO candidate", "replication"),
        ("CREATE ROLE superuser_group SUPERUSER ROLE candidate", "superuser"),
    ],
)
def test_a_role_that_could_bypass_the_triggers_is_refused(db, change, privilege):
    with transaction.atomic():
        run_sql("CREATE ROLE candidate")
        assert privileges.find_excess_privileges("candidate") == []
        run_sql(change)
        with pytest.raises(InvalidRequest, match=privilege):
            privileges.grant_row_privileges("candidate")
        with pytest.raises(InvalidRequest, match="no role"):
            privileges.grant_row_privileges('nobody"; --')
