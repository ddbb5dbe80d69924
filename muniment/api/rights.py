"""Views for holds, erasures and exports. A subject's key is in the body, so that no log has it."""

from contextlib import suppress
from uuid import UUID

from django.http import HttpRequest, HttpResponse, StreamingHttpResponse
from ninja import Router, Status

from archive import holds, requests
from archive.exceptions import Held, Unfinished
from archive.export import export
from archive.models import Hold
from muniment.api import access
from muniment.api.auth import KeyAuth, get_caller
from muniment.api.errors import build_error_response
from muniment.api.idempotency import ERASURE_KIND, HOLD_KIND, IdempotencyKey, write_once
from muniment.api.schemas import ErasureBody, ErasureSchema, ExportBody, HoldBody, HoldSchema
from muniment.downloads import build_zip_response
from muniment.models.keys import Scope

router = Router(tags=["Rights"], auth=KeyAuth(Scope.ERASE))

_ZIP_RESPONSE = {"description": "JSON and a readable page", "content": {"application/zip": {}}}


@router.post("/holds", response={201: HoldSchema}, operation_id="place_hold", summary="Place Hold")
def place_hold(request: HttpRequest, body: HoldBody, key: IdempotencyKey = None) -> Hold:
    """Stop the erasure, expiry and deletion of a subject or a thread."""
    caller = get_caller(request)
    arguments = {**body.model_dump(), "by": caller.name, "org": caller.org}
    hold_id = write_once(HOLD_KIND, caller.org, key, body, lambda: holds.hold(**arguments).id)
    return access.get_hold(caller, hold_id)


@router.post(
    "/holds/{hold_id}/release",
    response=HoldSchema,
    operation_id="release_hold",
    summary="Release Hold",
)
def release_hold(request: HttpRequest, hold_id: UUID) -> Hold:
    """Release a hold that was placed through this API. An erasure that was waiting resumes."""
    caller = get_caller(request)
    hold = access.get_releasable_hold(caller, hold_id)
    if hold.active:
        holds.release(hold, by=caller.name)
    return hold


@router.post(
    "/erasures",
    response={200: ErasureSchema, 202: ErasureSchema},
    operation_id="erase",
    summary="Erase",
)
def erase_target(
    request: HttpRequest, body: ErasureBody, key: IdempotencyKey = None
) -> Status[ErasureSchema] | HttpResponse:
    """Erase a subject or a thread. 202 means that it is not finished, and 409 that it is on hold.

    In both cases the request stays open and finishes by itself when it can.
    """
    caller = get_caller(request)
    arguments = {**body.model_dump(), "by": caller.name, "org": caller.org}
    erasure_id = write_once(
        ERASURE_KIND,
        caller.org,
        key,
        body,
        lambda: requests.receive_or_find_erasure(**arguments).id,
    )
    erasure = access.get_erasure(caller, erasure_id)
    if erasure.is_open:
        try:
            with suppress(Unfinished):
                requests.erase(**arguments)
        except Held as error:
            return build_error_response(error, erasure_id=erasure.id)
        erasure.refresh_from_db()
    return Status(202 if erasure.is_open else 200, ErasureSchema.from_model(erasure))


@router.get(
    "/erasures/{erasure_id}",
    response=ErasureSchema,
    operation_id="get_erasure",
    summary="Get Erasure",
)
def get_erasure(request: HttpRequest, erasure_id: UUID) -> ErasureSchema:
    """The status of an erasure, with its receipt once it is complete."""
    return ErasureSchema.from_model(access.get_erasure(get_caller(request), erasure_id))


@router.post(
    "/exports",
    auth=KeyAuth(Scope.READ),
    openapi_extra={"responses": {200: _ZIP_RESPONSE}},
    operation_id="export_subject",
    summary="Export Subject",
)
def export_subject(request: HttpRequest, body: ExportBody) -> StreamingHttpResponse:
    """All that is stored about a subject, as a zip file."""
    caller = get_caller(request)
    subject = access.get_exportable_subject(caller, body.subject)
    return build_zip_response(request, export(subject, by=caller.name), "export.zip")
