"""Estimates an organization's storage from a sample, at a cost that does not grow with it."""

from dataclasses import dataclass

from django.apps import apps

from lineage.db.sql import load_sql
from lineage.models import Message, Organization
from muniment.console.dashboard.queries import fetch_aggregate_row

SAMPLE_BYTES = 1_000_000


@dataclass(frozen=True, slots=True)
class StorageEstimate:
    database_bytes: int
    payload_count: int
    payload_bytes: int
    """The size of the messages in the payloads, before compression."""


def estimate_storage(organization: Organization) -> StorageEstimate:
    tables = {model._meta.db_table for model in apps.get_app_config("lineage").get_models()}
    params = {
        "organization_id": organization.id,
        "other_tables": list(tables - {Message._meta.db_table}),
        "sample_bytes": SAMPLE_BYTES,
    }
    sql = load_sql("muniment.console.dashboard", "storage_estimate")
    return StorageEstimate(*fetch_aggregate_row(sql, params))
