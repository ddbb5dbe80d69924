"""Tampers with the suite's own database as its owner could, and collects the findings."""

from contextlib import contextmanager

from django.apps import apps
from django.db import connection, transaction

from archive.seals.verification import verify_records
from lineage.recording import state
from tests.chat import (
    build_assistant_message,
    build_request,
    build_system_message,
    build_user_message,
    record_exchange,
)
from tests.sql import run_sql


def execute_without_triggers(statement, *values):
    """Run a statement as a superuser, with triggers and foreign keys disabled."""
    with transaction.atomic():
        run_sql("SET LOCAL session_replication_role = replica")
        run_sql(statement, *values)


def find_damage():
    """Verify, and return the kind and problem of each finding that is damage."""
    findings = verify_records().findings
    return {(finding.kind, finding.problem) for finding in findings if finding.is_damage}


def to_damage_set(*problems):
    return {(problem.kind, problem.text) for problem in problems}


def record_dispute(thread="ticket-1", subject="customer-1", **options):
    """Record and return two calls of one conversation."""
    history = [build_system_message("Be brief."), build_user_message("How much is my refund?")]
    options |= {"thread": thread, "subject": subject}
    first = record_exchange(build_request(*history), "It is 82.40.", **options)
    history += [build_assistant_message("It is 82.40."), build_user_message("Are you sure?")]
    return first, record_exchange(build_request(*history), "Yes.", **options)


@contextmanager
def restore_database_on_exit():
    """Back up every row and sequence on entry, and restore them on exit."""
    configs = map(apps.get_app_config, ("lineage", "archive"))
    tables = {model._meta.db_table for config in configs for model in config.get_models()}
    rows = {}
    connection.ensure_connection()
    for table in tables:
        with connection.connection.cursor().copy(f"COPY {table} TO STDOUT") as copy:
            rows[table] = b"".join(copy)
    sequences = run_sql(
        "SELECT sequencename, coalesce(last_value, 1), last_value > 0 FROM pg_sequences"
    )
    yield
    with transaction.atomic():
        run_sql("SET LOCAL session_replication_role = replica")
        for table in tables:
            run_sql(f"DELETE FROM {table}")
            with connection.connection.cursor().copy(f"COPY {table} FROM STDIN") as copy:
                copy.write(rows[table])
        for name, value, is_called in sequences:
            run_sql("SELECT setval(%s, %s, %s)", name, value, bool(is_called))
    state.clear_state_cache()
