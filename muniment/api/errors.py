"""Turns every failure into an RFC 9457 problem that names its cause and quotes no content."""

import json
import logging
from http import HTTPStatus
from typing import Any, NamedTuple

import psycopg
from django.conf import settings
from django.core.exceptions import RequestDataTooBig, SuspiciousOperation
from django.db import Error as DatabaseError
from django.http import HttpRequest, HttpResponse
from ninja.errors import HttpError, ValidationError

from archive.exceptions import NothingMatched
from archive.stores import StoreError
from lineage import exceptions
from lineage.db.connections import describe_database_error
from muniment.api.schemas import serialize_json
from muniment.keys import OutOfScope, UnknownKey

MEDIA_TYPE = "application/problem+json"
MAX_VALIDATION_ERRORS = 5

logger = logging.getLogger("muniment")


class NotFound(exceptions.Error):
    """The object does not exist, or belongs to another organization."""


class NoProvenInput(NotFound):
    """The call exists, but its input was not stored or cannot be proven."""


class AlreadySettled(exceptions.Error):
    """The call has been settled with a different outcome."""


class InProgress(exceptions.Error):
    """A request with the same idempotency key has not finished."""


class ProblemType(NamedTuple):
    status: int
    uri: str
    title: str


# Clients match on these URNs. An unlisted subclass has the type of its nearest listed base class.
PROBLEM_TYPES: dict[type[Exception], ProblemType] = {
    UnknownKey: ProblemType(401, "urn:muniment:unknown-key", "Unknown key"),
    OutOfScope: ProblemType(403, "urn:muniment:out-of-scope", "Out of scope"),
    exceptions.Restricted: ProblemType(403, "urn:muniment:restricted", "Restricted"),
    NotFound: ProblemType(404, "urn:muniment:not-found", "Not found"),
    NoProvenInput: ProblemType(404, "urn:muniment:no-proven-input", "No proven input"),
    NothingMatched: ProblemType(404, "urn:muniment:nothing-matched", "Nothing matched"),
    AlreadySettled: ProblemType(409, "urn:muniment:already-settled", "Already settled"),
    InProgress: ProblemType(409, "urn:muniment:in-progress", "In progress"),
    exceptions.Conflict: ProblemType(409, "urn:muniment:conflict", "Conflict"),
    exceptions.Duplicate: ProblemType(409, "urn:muniment:duplicate", "Duplicate"),
    exceptions.OnHold: ProblemType(409, "urn:muniment:on-hold", "On hold"),
    exceptions.Pending: ProblemType(409, "urn:muniment:pending", "Pending"),
    exceptions.Erased: ProblemType(410, "urn:muniment:erased", "Erased"),
    exceptions.InvalidRequest: ProblemType(422, "urn:muniment:invalid-request", "Invalid request"),
    exceptions.Overflow: ProblemType(422, "urn:muniment:overflow", "Overflow"),
    exceptions.NotRecorded: ProblemType(503, "urn:muniment:not-recorded", "Not recorded"),
    exceptions.Unavailable: ProblemType(503, "urn:muniment:unavailable", "Unavailable"),
    StoreError: ProblemType(503, "urn:muniment:store-error", "Store error"),
    exceptions.Error: ProblemType(503, "urn:muniment:error", "Error"),
}


def build_error_response(error: exceptions.Error, **extensions: Any) -> HttpResponse:
    """Return the problem for one of Muniment's errors. `extensions` are added to its body."""
    problem_type = next(PROBLEM_TYPES[cls] for cls in type(error).__mro__ if cls in PROBLEM_TYPES)
    return _build_response(problem_type, str(error), **extensions)


def build_status_response(status: int, detail: str) -> HttpResponse:
    """Return a problem that has no type beyond its HTTP status."""
    return _build_response(ProblemType(status, "about:blank", HTTPStatus(status).phrase), detail)


def handle_exception(request: HttpRequest, error: Any) -> HttpResponse:
    """Return the problem for any exception that a view raises."""
    match error:
        case exceptions.Error():
            return build_error_response(error)
        case ValidationError():
            details = map(_describe_validation_error, error.errors[:MAX_VALIDATION_ERRORS])
            return build_error_response(exceptions.InvalidRequest(" ".join(details)))
        case HttpError():
            return build_status_response(error.status_code, _describe_parse_error(error.__cause__))
        case RequestDataTooBig():
            max_bytes = settings.DATA_UPLOAD_MAX_MEMORY_SIZE
            return build_status_response(413, f"The body is over {max_bytes:,} bytes.")
        case SuspiciousOperation():
            detail = "The request has too many parameters, or malformed ones."
            return build_status_response(400, detail)
        case DatabaseError() | psycopg.Error():
            detail = f"Try again: {describe_database_error(error)}."
            return build_error_response(exceptions.Unavailable(detail))
    logger.error("%s %s failed.", request.method, request.path, exc_info=error)
    return build_status_response(500, "Internal error. The server's log has the traceback.")


def _build_response(problem_type: ProblemType, detail: str, **extensions: Any) -> HttpResponse:
    status, uri, title = problem_type
    body = {"type": uri, "title": title, "status": status, "detail": detail, **extensions}
    response = HttpResponse(serialize_json(body), MEDIA_TYPE, status)
    if status == HTTPStatus.UNAUTHORIZED:
        response["WWW-Authenticate"] = "Bearer"
    return response


def _describe_validation_error(error: dict[str, Any]) -> str:
    source, *path = error["loc"]
    field = ".".join(map(str, path[1:] if source == "body" else path))[:100] or f"The {source}"
    match error["type"]:
        case "extra_forbidden":
            return f"{field} is not a known field."
        case "missing":
            return f"{field} is required."
        case "model_type":
            return f"{field} must be a JSON object."
    return f"{field}: {error['msg'].rstrip('.')}."


def _describe_parse_error(error: BaseException | None) -> str:
    match error:
        case json.JSONDecodeError():
            return f"The body is not JSON: {error.msg} (line {error.lineno}, column {error.colno})."
        case RecursionError():
            return "The body is nested too deeply."
        case UnicodeError():
            return "The body is not UTF-8."
    return "The body cannot be parsed as JSON."
