"""The view that takes a turn in a conversation whose history Muniment stores."""

from typing import Any

from django.http import HttpRequest, HttpResponse
from ninja import Router

from archive.models import Access
from lineage.exceptions import Conflict, Duplicate, Overflow
from lineage.serialization import build_request_body
from muniment import turns
from muniment.api import access
from muniment.api.auth import KeyAuth, get_caller
from muniment.api.errors import build_error_response
from muniment.api.idempotency import IdempotencyKey
from muniment.api.schemas import (
    JSON_MEDIA_TYPE,
    MessageSchema,
    TurnBody,
    TurnSchema,
    serialize_json,
)
from muniment.models.keys import Scope

# The response contains the thread's history, so the record scope alone is not enough.
router = Router(tags=["Calls"], auth=KeyAuth(Scope.RECORD, Scope.READ))


@router.post("/turns", response={201: TurnSchema}, operation_id="take_turn", summary="Take Turn")
def take_turn(request: HttpRequest, body: TurnBody, key: IdempotencyKey = None) -> HttpResponse:
    """Add a message to a thread, and record the call that will answer it.

    While another turn has the thread, the answer is a 409 with `text`, `messages` and
    `retry_after`. A repeated idempotency key adds `call_id`, `call_status` and `replies`.
    """
    caller, purpose = get_caller(request), Access.Purpose.APPLICATION
    arguments = body.to_turn_arguments()
    try:
        turn = turns.turn(**arguments, org=caller.org, conflict="refuse", idempotency_key=key)
        turn.begin()
    except Overflow as overflow:
        return build_error_response(overflow, text=overflow.text, budget=overflow.budget)
    except Conflict as conflict:
        if thread := access.get_threads(caller).filter(key=body.thread).first():
            access.log_read(caller, purpose, subject_id=thread.subject_id, thread_id=thread.id)
        return build_error_response(conflict, **_serialize_conflict(conflict))
    call = access.describe_call(caller, turn.id)
    subject_id = turn.recorded.thread.subject_id
    access.log_read(caller, purpose, subject_id=subject_id, thread_id=call.thread_id)
    # A `TurnSchema` would traverse the whole history twice more, to validate and to dump it.
    data = {**dict(call), "request": build_request_body(turn.request)}
    return HttpResponse(serialize_json(data), JSON_MEDIA_TYPE, status=201)


def _serialize_conflict(conflict: Conflict) -> dict[str, Any]:
    messages = [MessageSchema.from_model(message).model_dump() for message in conflict.messages]
    data = {"text": conflict.text, "messages": messages, "retry_after": conflict.retry_after}
    if isinstance(conflict, Duplicate):
        replies = [MessageSchema.from_model(reply).model_dump() for reply in conflict.replies]
        data |= {"call_id": conflict.call_id, "call_status": conflict.status, "replies": replies}
    return data
