"""Probes for a load balancer or an orchestrator. They need no key and reveal no data."""

from django.http import HttpRequest
from ninja import Router

from lineage.db.connections import fetch_rows, independent_connection
from muniment.api.schemas import HealthSchema

router = Router(tags=["Health"])


@router.get("/health", response=HealthSchema, operation_id="health", summary="Health")
def check_health(request: HttpRequest) -> HealthSchema:
    """The process is responding. This does not query the database."""
    return HealthSchema()


@router.get("/ready", response=HealthSchema, operation_id="ready", summary="Ready")
def check_readiness(request: HttpRequest) -> HealthSchema:
    """Calls can be recorded. The archive is not checked, because recording works without it."""
    with independent_connection() as connection:
        fetch_rows(connection, "SELECT FROM lineage_organization LIMIT 0 FOR KEY SHARE")
    return HealthSchema()
