"""Views that record a call that the application has built, settle it, and amend it."""

from uuid import UUID

from django.http import HttpRequest
from ninja import Router, Status

from lineage.amendments import amend
from lineage.exceptions import InvalidRequest
from muniment.api import access
from muniment.api.auth import KeyAuth, get_caller
from muniment.api.idempotency import IdempotencyKey, record_once, settle_once
from muniment.api.schemas import (
    AmendmentBody,
    AmendmentSchema,
    CallBody,
    CallSchema,
    SettlementBody,
)
from muniment.calls import Call
from muniment.models.keys import Scope

router = Router(tags=["Calls"], auth=KeyAuth(Scope.RECORD))


@router.post(
    "/calls",
    response={201: CallSchema, 200: CallSchema},
    operation_id="record_call",
    summary="Record Call",
)
def record_call(
    request: HttpRequest, body: CallBody, key: IdempotencyKey = None
) -> Status[CallSchema]:
    """Record a call before sending it. Send it only if this succeeds. A repeat answers 200."""
    caller = get_caller(request)
    call, is_new = record_once(caller, body.to_pending_call(caller.org), key)
    return Status(201 if is_new else 200, call)


@router.post(
    "/calls/{call_id}/settle",
    response=CallSchema,
    operation_id="settle_call",
    summary="Settle Call",
)
def settle_call(request: HttpRequest, call_id: UUID, body: SettlementBody) -> CallSchema:
    """Store how the call ended. The same outcome again changes nothing, and another is a 409."""
    caller = get_caller(request)
    access.authorize_call(caller, call_id)
    call = Call.resume(call_id)
    return settle_once(caller, call, body.to_outcome(call.format))


@router.post(
    "/calls/{call_id}/amendments",
    response=AmendmentSchema,
    operation_id="amend_call",
    summary="Amend Call",
)
def amend_call(request: HttpRequest, call_id: UUID, body: AmendmentBody) -> AmendmentSchema:
    """Add facts that were learned later. The same source and facts again add nothing."""
    access.authorize_call(get_caller(request), call_id)
    if "source" in body.facts:
        raise InvalidRequest("facts cannot have the key source.")
    amendment = amend(call_id, source=body.source, **body.facts)
    return AmendmentSchema(
        call_id=call_id,
        source=amendment.source,
        facts=amendment.facts,
        created_at=amendment.created_at,
    )
