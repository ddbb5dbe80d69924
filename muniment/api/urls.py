"""Assembles the API, its OpenAPI document, and a docs page that needs no other host."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import ninja
from django.db import transaction
from django.http import HttpRequest, HttpResponse, HttpResponseBase, HttpResponseNotAllowed
from django.template.loader import render_to_string
from django.urls import re_path
from django.utils.csp import build_policy
from django.views import static
from django.views.decorators.csrf import csrf_exempt
from ninja.errors import HttpError, ValidationError
from ninja.openapi.docs import DocsBase
from ninja.renderers import JSONRenderer

from muniment.api import calls, errors, evidence, health, openapi, rights, schemas, threads, turns
from muniment.csp import CONTENT_SECURITY_POLICY

View = Callable[..., HttpResponseBase]

_DESCRIPTION = """\
Record what a model is sent, and prove it later.

1. `POST /calls` with the request that you are about to send, or `POST /turns` to have it built.
2. Send that request to the provider yourself, and only if step 1 succeeded.
3. `POST /calls/{call_id}/settle` with the provider's response.
4. At any later time, `GET /calls/{call_id}` gives the exact input.

`muniment key --scope record read erase` makes a key. Calls need `record`, and turns `read` too.
Evidence, threads and exports need `read`. Holds and erasures need `erase`.
"""

_DEFAULT_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": build_policy(CONTENT_SECURITY_POLICY),
    "X-Content-Type-Options": "nosniff",
}


class Api(ninja.NinjaAPI):
    def get_openapi_schema(self, **options: Any) -> Any:
        document = super().get_openapi_schema(**options)
        openapi.complete_document(document)
        return document


class Renderer(JSONRenderer):
    def render(self, request: HttpRequest, data: Any, *, response_status: int) -> str:
        return schemas.serialize_json(data)


class Docs(DocsBase):
    def render_page(self, request: HttpRequest, api: ninja.NinjaAPI, **kwargs: Any) -> HttpResponse:
        return HttpResponse(render_to_string("muniment/api.html"))


api = Api(
    title="Muniment",
    version="1",
    description=_DESCRIPTION,
    urls_namespace="muniment-api",
    renderer=Renderer(),
    docs=Docs(),
)
for module in (calls, turns, evidence, threads, rights, health):
    api.add_router("", module.router)
for exception_class in (Exception, HttpError, ValidationError):
    api.add_exception_handler(exception_class, errors.handle_exception)


def _wrap_view(view: View) -> View:
    """Make `view` behave the same under any host's middleware and settings, or with none."""

    @csrf_exempt
    @transaction.non_atomic_requests
    @wraps(view)
    def handle_request(request: HttpRequest, **kwargs: Any) -> HttpResponseBase:
        response = view(request, **kwargs)
        if isinstance(response, HttpResponseNotAllowed):
            allowed = response["Allow"]
            response = errors.build_status_response(405, f"This path takes only {allowed}.")
            response["Allow"] = allowed
        for name, value in _DEFAULT_HEADERS.items():
            response.headers.setdefault(name, value)
        return response

    return handle_request


def _not_found_view(request: HttpRequest) -> HttpResponse:
    return errors.build_status_response(404, "The API has no such path; openapi.json lists them.")


_patterns, _, app_name = api.urls
for _pattern in _patterns:
    _pattern.callback = _wrap_view(_pattern.callback)  # type: ignore[arg-type]

urlpatterns = [
    re_path(
        r"^docs/(?P<path>swagger-ui(?:\.css|-bundle\.js|-init\.js))$",
        static.serve,
        {"document_root": Path(ninja.__file__).parent / "static" / "ninja"},
    ),
    re_path("^$", _wrap_view(_not_found_view)),  # Ninja's default is an HTML page.
    *_patterns,
    re_path("", _wrap_view(_not_found_view)),
]
