"""A client of the HTTP API that has its own key."""

import json

from django.test import Client

from muniment import keys
from tests.chat import build_completion, build_request, build_user_message

HELLO = build_request(build_user_message("Hello"))


class ApiClient:
    def __init__(self, org, scopes=("record", "read", "erase")):
        self.key, self.secret = keys.create_key(by="tests", org=org, scopes=scopes)
        self.client = Client(enforce_csrf_checks=True, headers={"Muniment-Key": self.secret})

    def get(self, path, **query):
        return self.client.get(f"/api/v1/{path}", query)

    def post(self, path, body=None, idempotency_key=None):
        content = body if isinstance(body, str | bytes) else json.dumps(body or {})
        headers = {"Idempotency-Key": idempotency_key} if idempotency_key else {}
        return self.client.post(f"/api/v1/{path}", content, "application/json", headers=headers)

    def record(self, request=HELLO, idempotency_key=None, **fields):
        body = {"thread": "ticket-1", "subject": "customer-1", "request": request, **fields}
        return self.post("calls", body, idempotency_key)

    def record_and_settle(self, request=HELLO, reply="Hi", **fields):
        call = self.record(request, **fields).json()
        return self.post(f"calls/{call['id']}/settle", {"response": build_completion(reply)}).json()


def format_problem(response):
    """Assert that `response` is a well-formed problem, and return its status and detail."""
    problem = response.json()
    assert response["Content-Type"] == "application/problem+json", problem
    assert problem.keys() >= {"type", "title", "status", "detail"}
    assert problem["status"] == response.status_code
    return f"{problem['status']} {problem['detail']}"
