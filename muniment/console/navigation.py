"""The console's menu. A page adds its own entry, and so may a host project."""

from dataclasses import dataclass

from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import NoReverseMatch, reverse

from muniment.console.permissions import has_permission
from muniment.models.grants import ConsolePermission

GROUPS = ("Conversations", "Compliance", "Setup")


@dataclass(frozen=True, slots=True)
class MenuEntry:
    group: str
    label: str
    url_name: str
    permission: str
    order: int


@dataclass(frozen=True, slots=True)
class MenuLink:
    group: str
    label: str
    url: str


_entries: dict[str, MenuEntry] = {}


def add(group: str, label: str, url_name: str, permission: str, order: int = 50) -> None:
    """List a page for users with `permission`, such as "muniment.audit" or "auth.view_user"."""
    _entries[url_name] = MenuEntry(group, label, url_name, permission, order)


def get_links(request: HttpRequest) -> list[MenuLink]:
    """Return the user's menu, on the admin site that `request` is browsing."""
    site_name = getattr(request.resolver_match, "namespace", None)
    links = []
    for entry in sorted(_entries.values(), key=_get_sort_key):
        if _is_permitted(request, entry.permission):
            try:
                url = reverse(entry.url_name, current_app=site_name)
            except NoReverseMatch:
                continue  # The page is not registered on this site.
            links.append(MenuLink(entry.group, entry.label, url))
    return links


def redirect_to_first_page(request: HttpRequest) -> HttpResponse:
    """Redirect to the user's first menu entry. The standalone site uses it as its index."""
    links = get_links(request)
    return redirect(links[0].url) if links else admin.site.index(request)


def _is_permitted(request: HttpRequest, permission: str) -> bool:
    codename = permission.removeprefix("muniment.")
    if codename in ConsolePermission:
        return has_permission(request, ConsolePermission(codename))
    return request.user.has_perm(permission)


def _get_sort_key(entry: MenuEntry) -> tuple[int, str, int, str]:
    rank = GROUPS.index(entry.group) if entry.group in GROUPS else len(GROUPS)
    return rank, entry.group, entry.order, entry.label
