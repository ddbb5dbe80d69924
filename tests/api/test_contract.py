"""Invariants of every operation in the OpenAPI document, including those added later."""

import re
import uuid

import hypothesis
import pytest
import schemathesis
from django.core.handlers.wsgi import WSGIHandler
from django.test import Client
from schemathesis.specs.openapi import checks

from lineage.db import pool
from muniment.api.urls import api
from tests.api.clients import HELLO, ApiClient, format_problem
from tests.sql import dump_all_rows

DOCUMENT = api.get_openapi_schema(path_prefix="/api/v1/")
AUTHENTICATED_OPERATIONS = [
    (method, path.removeprefix("/api/v1/"))
    for path, operations in DOCUMENT["paths"].items()
    for method, operation in operations.items()
    if "security" in operation
]
BODIES = {
    "amendments": {"source": "billing", "facts": {"cost": 1}},
    "matches": {"request": HELLO},
    "settle": {"failure": "error"},
    "shown": {"phrase": "Hello"},
}


@pytest.fixture
def ids(api_client):
    """An existing id for each path parameter."""
    call = api_client.record(thread="ticket-4812", subject="customer-77").json()
    target = {"subject": "customer-77", "reason": "Asked."}
    return {
        "call_id": call["id"],
        "thread_id": call["thread_id"],
        "hold_id": api_client.post("holds", target).json()["id"],
        "erasure_id": api_client.post("erasures", target).json()["erasure_id"],
    }


def call_operation(client, method, path, ids):
    if method == "get":
        return client.get(path.format(**ids))
    return client.post(path.format(**ids), BODIES.get(path.rpartition("/")[2]))


def test_only_the_probes_need_no_key(api_client, ids):
    public_paths = {
        path for path, operations in DOCUMENT["paths"].items() if "security" not in str(operations)
    }
    assert public_paths == {"/api/v1/health", "/api/v1/ready"}
    api_client.client = Client()
    for method, path in AUTHENTICATED_OPERATIONS:
        assert format_problem(call_operation(api_client, method, path, ids)).startswith("401"), path


def test_a_key_is_taken_as_a_bearer_token_too(api_client):
    for header, status in (("Bearer", 200), ("bearer", 200), ("Basic", 401)):
        api_client.client = Client(headers={"Authorization": f"{header} {api_client.secret}"})
        assert api_client.get("threads").status_code == status


@pytest.mark.parametrize("path", ["", "threads/", "no/such/path"])
def test_a_wrong_path_points_to_the_document(api_client, path):
    assert (
        format_problem(api_client.get(path))
        == "404 The API has no such path; openapi.json lists them."
    )


def test_each_scope_permits_only_its_own_operations(ids):
    def get_allowed_paths(scope):
        client = ApiClient("acme", [scope])
        responses = {
            path: call_operation(client, method, path, ids)
            for method, path in AUTHENTICATED_OPERATIONS
        }
        return {
            re.sub(r"\{\w+\}", "*", p)
            for p, response in responses.items()
            if response.status_code != 403
        }

    assert get_allowed_paths("record") == {"calls", "calls/*/settle", "calls/*/amendments"}
    assert get_allowed_paths("erase") == {"holds", "holds/*/release", "erasures", "erasures/*"}
    assert not get_allowed_paths("read") & (
        get_allowed_paths("record") | get_allowed_paths("erase")
    )


def test_another_organizations_ids_look_as_if_they_did_not_exist(ids):
    other_client = ApiClient("other")
    before, unknown_ids = dump_all_rows(), {name: uuid.uuid4() for name in ids}
    for method, path in AUTHENTICATED_OPERATIONS:
        if "{" in path:
            problem = format_problem(call_operation(other_client, method, path, ids))
            assert problem.startswith("404"), path
            assert problem == format_problem(
                call_operation(other_client, method, path, unknown_ids)
            )
    for path, fields in {
        "holds": {"reason": "x"},
        "erasures": {"reason": "x"},
        "exports": {},
    }.items():
        assert format_problem(
            other_client.post(path, {"subject": "customer-77", **fields})
        ).startswith("404")
    assert dump_all_rows() == before
    assert other_client.get("threads", subject="customer-77").json()["items"] == []


def test_readiness_follows_the_database_and_health_does_not(api_client, monkeypatch):
    assert api_client.get("ready").json() == {"status": "ok"}
    closed_pool = pool.CheckedConnectionPool(open=False)
    monkeypatch.setattr(pool, "get_pool", lambda: closed_pool)
    assert format_problem(api_client.get("ready")).startswith("503")
    assert format_problem(api_client.record()).startswith("503")
    assert api_client.get("health").status_code == 200


def test_the_docs_page_loads_nothing_from_another_host(client):
    page = client.get("/api/v1/docs").text
    assert "//" not in page
    for asset in [*re.findall(r'"(docs/[^"]+)"', page), "openapi.json"]:
        assert client.get(f"/api/v1/{asset}").status_code == 200


def test_responses_to_generated_requests_conform_to_the_document(api_client, ids):
    schema = schemathesis.openapi.from_wsgi("/api/v1/openapi.json", WSGIHandler())
    conformance = [
        schemathesis.checks.not_a_server_error,
        checks.status_code_conformance,
        checks.content_type_conformance,
        checks.response_schema_conformance,
    ]

    def check_operation(operation, mode):
        @hypothesis.settings(max_examples=12, phases=[hypothesis.Phase.generate])
        @hypothesis.given(operation.as_strategy(generation_mode=mode))
        def check_case(case):
            if mode is schemathesis.GenerationMode.POSITIVE:
                case.path_parameters = {name: ids[name] for name in case.path_parameters or ()}
            case.call_and_validate(headers={"Muniment-Key": api_client.secret}, checks=conformance)

        check_case()

    for result in schema.get_all_operations():
        check_operation(result.ok(), schemathesis.GenerationMode.POSITIVE)
        if "health" not in result.ok().path and "ready" not in result.ok().path:
            check_operation(result.ok(), schemathesis.GenerationMode.NEGATIVE)
