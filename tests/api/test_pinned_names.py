"""Names that clients and stored rows depend on stay the same when Python names change."""

import pytest
from django.core.signing import Signer
from django.db import OperationalError
from django.utils.crypto import salted_hmac

import muniment
from archive.exceptions import Held, PartlyHeld, Unfinished
from archive.stores import StoreError
from muniment import keys
from muniment.api import errors
from muniment.api.urls import api
from muniment.models.keys import IdempotentWrite
from tests.chat import build_request, build_user_message

DOCUMENT = api.get_openapi_schema(path_prefix="/")


def test_operation_ids_and_summaries():
    operations = {
        f"{method.upper()} {path}": (operation["operationId"], operation["summary"])
        for path, methods in DOCUMENT["paths"].items()
        for method, operation in methods.items()
    }
    assert operations == {
        "POST /calls": ("record_call", "Record Call"),
        "POST /calls/{call_id}/settle": ("settle_call", "Settle Call"),
        "POST /calls/{call_id}/amendments": ("amend_call", "Amend Call"),
        "POST /turns": ("take_turn", "Take Turn"),
        "GET /calls/{call_id}": ("get_evidence", "Get Evidence"),
        "GET /calls/{call_id}/request": ("get_request", "Get Request"),
        "POST /calls/{call_id}/matches": ("check_reconstruction", "Check Reconstruction"),
        "POST /calls/{call_id}/shown": ("find_phrase", "Find Phrase"),
        "GET /threads": ("list_threads", "List Threads"),
        "GET /threads/{thread_id}": ("get_thread", "Get Thread"),
        "GET /threads/{thread_id}/messages": ("list_messages", "List Messages"),
        "GET /threads/{thread_id}/calls": ("list_calls", "List Calls"),
        "POST /holds": ("place_hold", "Place Hold"),
        "POST /holds/{hold_id}/release": ("release_hold", "Release Hold"),
        "POST /erasures": ("erase", "Erase"),
        "GET /erasures/{erasure_id}": ("get_erasure", "Get Erasure"),
        "POST /exports": ("export_subject", "Export Subject"),
        "GET /health": ("health", "Health"),
        "GET /ready": ("ready", "Ready"),
    }


def test_component_names():
    schemas = DOCUMENT["components"]["schemas"]
    assert " ".join(sorted(schemas)) == (
        "Amendment Call Calls Erasure Evidence Excerpt Ground Health Hold Match Message Messages"
        " NewAmendment NewCall NewErasure NewExport NewHold NewTurn Paging Place Problem Purpose"
        " Question Reading Reconstruction Settlement Shown Status Thread ThreadFilter Threads Turn"
        " Usage"
    )
    assert [schema["title"] for schema in schemas.values()] == list(schemas)
    assert schemas["Calls"]["properties"]["items"]["items"] == {"$ref": "#/components/schemas/Call"}
    assert list(DOCUMENT["components"]["securitySchemes"]) == ["MunimentKey"]
    assert list(DOCUMENT["paths"]["/calls"]["post"]["security"][0]) == ["MunimentKey"]


@pytest.mark.parametrize(
    ("error_class", "status", "urn", "title"),
    [
        (keys.UnknownKey, 401, "unknown-key", "Unknown key"),
        (keys.OutOfScope, 403, "out-of-scope", "Out of scope"),
        (muniment.Restricted, 403, "restricted", "Restricted"),
        (errors.NotFound, 404, "not-found", "Not found"),
        (errors.NoProvenInput, 404, "no-proven-input", "No proven input"),
        (muniment.NothingMatched, 404, "nothing-matched", "Nothing matched"),
        (errors.AlreadySettled, 409, "already-settled", "Already settled"),
        (errors.InProgress, 409, "in-progress", "In progress"),
        (muniment.Conflict, 409, "conflict", "Conflict"),
        (muniment.Duplicate, 409, "duplicate", "Duplicate"),
        (muniment.OnHold, 409, "on-hold", "On hold"),
        (Held, 409, "on-hold", "On hold"),
        (PartlyHeld, 409, "on-hold", "On hold"),
        (muniment.Pending, 409, "pending", "Pending"),
        (Unfinished, 409, "pending", "Pending"),
        (muniment.Erased, 410, "erased", "Erased"),
        (muniment.InvalidRequest, 422, "invalid-request", "Invalid request"),
        (muniment.Overflow, 422, "overflow", "Overflow"),
        (muniment.NotRecorded, 503, "not-recorded", "Not recorded"),
        (muniment.Unavailable, 503, "unavailable", "Unavailable"),
        (OperationalError, 503, "unavailable", "Unavailable"),
        (StoreError, 503, "store-error", "Store error"),
        (muniment.Error, 503, "error", "Error"),
    ],
)
def test_problem_types(rf, error_class, status, urn, title):
    response = errors.handle_exception(rf.get("/"), error_class("Cause."))
    assert response.status_code == status
    assert response.text.startswith(f'{{"type": "urn:muniment:{urn}", "title": "{title}", ')


@pytest.mark.parametrize(
    ("path", "salt", "serialized_body"),
    [
        (
            "holds",
            "muniment.NewHold",
            '{"subject": "customer-1", "thread": null, "reason": "Letter", "owner": null}',
        ),
        (
            "erasures",
            "muniment.NewErasure",
            '{"subject": "customer-1", "thread": null, "reason": "Letter", "ground": "request",'
            ' "received_on": null}',
        ),
    ],
)
def test_idempotency_hash_inputs(api_client, path, salt, serialized_body):
    def compute_hash(value):
        return salted_hmac(salt, f"acme\0{value}", algorithm="sha256").hexdigest()

    api_client.record()
    api_client.post(path, {"subject": "customer-1", "reason": "Letter"}, "k1")
    write = IdempotentWrite.objects.get()
    assert (write.key_hash, write.body_hash) == (compute_hash("k1"), compute_hash(serialized_body))


def test_cursor_salts(api_client):
    api_client.record(thread="older")
    api_client.record()
    thread_id = api_client.record(
        build_request(build_user_message("One"), build_user_message("Two"))
    ).json()["thread_id"]
    for path, salt, position in [
        ("threads", "muniment.api.-id", thread_id),
        (f"threads/{thread_id}/messages", "muniment.api.seq", "1"),
        (f"threads/{thread_id}/calls", "muniment.api.number", "1"),
    ]:
        assert api_client.get(path, limit=1).json()["next"] == Signer(salt=salt).sign(position)


@pytest.mark.parametrize(
    "middleware", [[], ["django.middleware.csp.ContentSecurityPolicyMiddleware"]]
)
@pytest.mark.parametrize("path", ["health", "docs", "threads", "no/such/path"])
def test_content_security_policy(client, settings, middleware, path):
    settings.MIDDLEWARE, settings.SECURE_CSP = middleware, {"default-src": ["*"]}
    assert client.get(f"/api/v1/{path}")["Content-Security-Policy"] == (
        "default-src 'self'; img-src 'self' data:; object-src 'none'; base-uri 'none'; "
        "form-action 'self'; frame-ancestors 'none'"
    )
