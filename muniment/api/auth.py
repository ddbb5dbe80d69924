"""Authenticates a request by its API key."""

from typing import Any, cast

from django.http import HttpRequest
from ninja.security import APIKeyHeader

from muniment import keys


class KeyAuth(APIKeyHeader):
    """Accepts a key that has all of `required_scopes`."""

    param_name = "Muniment-Key"
    openapi_description = (
        "A key from `muniment key`, or from the console. `Authorization: Bearer` takes it too."
    )

    def __init__(self, *required_scopes: str) -> None:
        super().__init__()
        self.required_scopes = required_scopes

    def authenticate(self, request: HttpRequest, key: str | None) -> keys.Caller:
        return keys.authenticate(key or _get_bearer_token(request), *self.required_scopes)


def get_caller(request: HttpRequest) -> keys.Caller:
    """Return the holder of the key that `KeyAuth` accepted."""
    return cast(keys.Caller, cast(Any, request).auth)


def _get_bearer_token(request: HttpRequest) -> str | None:
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    return token if scheme.lower() == "bearer" else None
