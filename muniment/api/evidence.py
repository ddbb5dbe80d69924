"""Views that return and check what a model was sent."""

from typing import Any
from uuid import UUID

from django.http import HttpRequest, HttpResponse
from ninja import Query, Router

from archive.search.verdicts import Shown
from muniment.api import access
from muniment.api.auth import KeyAuth, get_caller
from muniment.api.errors import NoProvenInput
from muniment.api.schemas import (
    JSON_MEDIA_TYPE,
    EvidenceSchema,
    MatchSchema,
    PhraseBody,
    ReadParameters,
    ReconstructionBody,
    serialize_json,
)
from muniment.models.keys import Scope

router = Router(tags=["Evidence"], auth=KeyAuth(Scope.READ))


@router.get(
    "/calls/{call_id}", response=EvidenceSchema, operation_id="get_evidence", summary="Get Evidence"
)
def get_evidence(request: HttpRequest, call_id: UUID, query: Query[ReadParameters]) -> HttpResponse:
    """The exact input, checked against its digest, and how the call ended."""
    caller = get_caller(request)
    evidence = access.read_evidence(caller, call_id, query.purpose)
    schema = EvidenceSchema(
        **dict(access.describe_call(caller, call_id)),
        basis=evidence.basis,
        problems=list(evidence.problems),
        request=None,
        response=evidence.response,
        error=evidence.error,
        usage=evidence.usage,
    )
    # The input is already serialized and may be large, so its bytes are spliced in unparsed.
    prefix = serialize_json(schema.model_dump(exclude={"request"})).removesuffix("}").encode()
    body = b'%b, "request": %b}' % (prefix, evidence.proven_body or b"null")
    return HttpResponse(body, JSON_MEDIA_TYPE)


@router.get(
    "/calls/{call_id}/request",
    response=dict[str, Any],
    operation_id="get_request",
    summary="Get Request",
)
def get_request(request: HttpRequest, call_id: UUID, query: Query[ReadParameters]) -> HttpResponse:
    """The input alone. The SHA-256 of these bytes is the call's digest."""
    evidence = access.read_evidence(get_caller(request), call_id, query.purpose)
    if evidence.basis is None:
        raise NoProvenInput(" ".join(evidence.problems))
    return HttpResponse(evidence.body, JSON_MEDIA_TYPE, headers={"Muniment-Basis": evidence.basis})


@router.post(
    "/calls/{call_id}/matches",
    response=MatchSchema,
    operation_id="check_reconstruction",
    summary="Check Reconstruction",
)
def check_reconstruction(
    request: HttpRequest, call_id: UUID, body: ReconstructionBody, query: Query[ReadParameters]
) -> MatchSchema:
    """Whether this is the input, key order included. It works in every tier."""
    evidence = access.read_evidence(get_caller(request), call_id, query.purpose)
    return MatchSchema(matches=evidence.matches(body.request))


@router.post(
    "/calls/{call_id}/shown", response=Shown, operation_id="find_phrase", summary="Find Phrase"
)
def find_phrase(
    request: HttpRequest, call_id: UUID, body: PhraseBody, query: Query[ReadParameters]
) -> Shown:
    """Was the model shown this? It is never `absent` while part of the input is unsearched."""
    return access.read_evidence(get_caller(request), call_id, query.purpose).shown(body.phrase)
