"""Checks that every `Rule` trigger is installed, enabled and unmodified, including a host's own.

The catalog query is sent as text, so the database holds no copy that could be tampered with.
"""

import pgtrigger
from django.db import connection

from archive.models import Finding
from archive.seals.verification.findings import FindingCollector, Problem
from lineage.db.sql import load_sql
from lineage.triggers import Rule

TRIGGER_MISSING = Problem(Finding.Kind.UNGUARDED, "it is not installed")
TRIGGER_DISABLED = Problem(Finding.Kind.UNGUARDED, "it is disabled")
TRIGGER_REPLACED = Problem(Finding.Kind.UNGUARDED, "it is not the one that this version installs")


def check_triggers(findings: FindingCollector) -> None:
    rules = [(model, rule) for model, rule in pgtrigger.registered() if isinstance(rule, Rule)]
    tables = list({model._meta.db_table for model, _ in rules})
    with connection.cursor() as cursor:
        cursor.execute(load_sql("archive.seals", "triggers"), [tables])
        installed = {(table, name): columns for table, name, *columns in cursor.fetchall()}

    for (table, name), (is_enabled, *_) in installed.items():
        if not is_enabled:
            findings.add(TRIGGER_DISABLED, f"trigger {name} on {table}")
    for model, rule in rules:
        table, name = model._meta.db_table, rule.get_pgid(model)
        if (table, name) not in installed:
            findings.add(TRIGGER_MISSING, f"trigger {name} on {table}")
            continue
        _, installed_hash, installed_body = installed[table, name]
        expected = rule.compile(model)
        expected_body = str(expected.sql).split("$$")[1]
        if installed_hash != expected.hash or installed_body.split() != expected_body.split():
            findings.add(TRIGGER_REPLACED, f"trigger {name} on {table}")
