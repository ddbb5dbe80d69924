"""Reverses admin URLs on the admin site that the current request is browsing.

`get_absolute_url` receives no request, so the request's path is kept while it is served.
"""

import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from django.apps import apps
from django.conf import settings
from django.core.signals import request_finished, request_started
from django.dispatch import receiver
from django.http import Http404
from django.urls import NoReverseMatch, Resolver404, ResolverMatch, resolve, reverse


class _CurrentRequest(threading.local):
    """Not a context variable: under ASGI, receivers run in a copy of the view's context."""

    path: str | None = None
    match: ResolverMatch | None = None


_current = _CurrentRequest()


def reverse_admin(name: str, *args: object, query: Mapping[str, Any] | None = None) -> str:
    """Return the URL of `admin:<name>` on the current site, or else on the default site."""
    view_name = f"admin:{name}"
    if match := _resolve_current_path():
        _refuse_shortcut(match, name)
        with suppress(NoReverseMatch):
            return reverse(view_name, args=args, query=query, current_app=match.namespace)
    return reverse(view_name, args=args, query=query)


def _resolve_current_path() -> ResolverMatch | None:
    if _current.path:
        with suppress(Resolver404):
            _current.match = resolve(_current.path)
        _current.path = None
    return _current.match


def _refuse_shortcut(match: ResolverMatch, name: str) -> None:
    """Raise Http404 if the admin's `r/<content type>/<id>/` view asks for one of our rows' URL.

    That view checks no permission, and a site has no hook for one. Its redirect would tell any
    staff user which rows exist in other organizations, and the thread id of each message.
    """
    if (match.app_name, match.url_name) == ("admin", "view_on_site"):
        content_types: Any = apps.get_model("contenttypes", "ContentType").objects
        model = content_types.get(pk=match.kwargs["content_type_id"]).model_class()
        if name.startswith(f"{model._meta.concrete_model._meta.app_label}_"):
            raise Http404


@receiver([request_started, request_finished])
def _store_request_path(environ: Any = None, scope: Any = None, **kwargs: Any) -> None:
    """Store the path of a WSGI or ASGI request, or clear it when the request finishes."""
    _current.path = _current.match = None
    if scope:
        prefix = settings.FORCE_SCRIPT_NAME or scope.get("root_path") or ""
        _current.path = scope["path"].removeprefix(prefix)
    elif environ:  # WSGI passes the path's UTF-8 bytes as Latin-1 text.
        path = environ.get("PATH_INFO", "")
        _current.path = path.encode("latin-1", "replace").decode(errors="replace")
