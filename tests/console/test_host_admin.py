"""The console in a host project: on its admin sites, and without restyling its own pages."""

import asyncio
import html
import os
import re
import subprocess
import sys
from urllib.parse import urljoin, urlsplit

import pytest
from asgiref.sync import async_to_sync
from django.conf.urls.i18n import i18n_patterns
from django.contrib import admin
from django.contrib.auth.admin import UserAdmin
from django.contrib.auth.models import User
from django.contrib.contenttypes.models import ContentType
from django.core.handlers.asgi import ASGIHandler
from django.core.handlers.wsgi import WSGIHandler
from django.test import AsyncClient, RequestFactory
from django.urls import clear_script_prefix, path
from django.utils import translation

from lineage.models import Thread
from muniment.console.threads import ThreadAdmin
from muniment.demo.scenarios import dispute
from muniment.models.grants import SUPPORT
from tests.chat import build_request, build_user_message, record_exchange
from tests.console.host_site import build_site, mount_sites
from tests.console.pages import get_main_text
from tests.staff import StaffClient, create_staff_client

PANEL = '{% extends "console/thread.html" %}{% block panels %}Ticket {{ thread.key }}{% endblock %}'
LINK = re.compile(r'<(?:a|form|img)\b[^>]*?\s(?:href|action|src)="([^"#]+)')
ROW_ID = re.compile(r"[0-9a-f-]{36}|\d+")

HOST_ADMIN = """
from django.contrib import admin
from lineage.models import Thread
from muniment.console.threads import ThreadAdmin

admin.site.unregister(Thread)

@admin.register(Thread)
class TicketThreadAdmin(ThreadAdmin):
    pass
"""
HOST_SITES = """
from django.contrib.admin import AdminSite, apps

class HostSite(AdminSite):
    pass

class HostAdminConfig(apps.AdminConfig):
    default_site = "shop.sites.HostSite"
"""
HOST_SCRIPT = """
import sys
import django
from django.conf import settings

settings.configure(
    INSTALLED_APPS=sys.argv[1:], DATABASES={"default": {"ENGINE": "django.db.backends.postgresql"}}
)
django.setup()
from django.contrib import admin
from lineage.models import Attempt, Thread

if sys.argv[1].endswith("SimpleAdminConfig"):
    import shop.admin
    from muniment.console import register_admin

    register_admin(admin.site)
print(*[type(admin.site.get_model_admin(model)).__name__ for model in (Thread, Attempt)])
"""


class HostThreadAdmin(ThreadAdmin):
    list_display = [*ThreadAdmin.list_display, "priority"]
    page_template = "host/thread.html"

    def priority(self, thread):
        return "urgent"


class ThreadLinkUserAdmin(admin.ModelAdmin):
    list_display = ["username", "thread_url"]

    def thread_url(self, user):
        return Thread.objects.get().get_absolute_url()


@pytest.fixture
def owner(commits):
    return StaffClient(User.objects.create_superuser("owner"))


@pytest.fixture
def host_site(settings, tmp_path, monkeypatch):
    (tmp_path / "host").mkdir()
    (tmp_path / "host/thread.html").write_text(PANEL)
    settings.TEMPLATES = [{**settings.TEMPLATES[0], "DIRS": [tmp_path]}]
    mount_sites(settings, monkeypatch, staff=build_site({Thread: HostThreadAdmin, User: UserAdmin}))


def crawl_site(client, start_url):
    """Follow links and redirects to one URL of each shape, and return every path that was seen."""
    queue, shapes, paths = [start_url], set(), set()
    while queue:
        url = queue.pop()
        paths.add(urlsplit(url).path)
        shape = ROW_ID.sub("*", url)
        if shape in shapes or not url.startswith(start_url) or url.endswith("/logout/"):
            continue
        shapes.add(shape)
        response = client.open(url)
        assert response.status_code in (200, 302, 405, 503), url
        if response.status_code == 302:
            queue.append(urljoin(url, response.url))
        elif response["Content-Type"].startswith("text/html"):
            queue += [urljoin(url, html.unescape(link)) for link in LINK.findall(response.text)]
    return {each for each in paths if not each.startswith("/static/")}


def test_the_hosts_pages_are_not_restyled(owner, host_site):
    for url in ("/staff/", "/staff/auth/user/"):
        page = owner.open(url)
        assert page.status_code == 200
        assert b"/static/muniment/" not in page.content
    assert b"/static/muniment/" in owner.open("/staff/lineage/thread/").content


def test_a_subclass_adds_a_column_and_a_panel(owner, host_site):
    call = record_exchange(build_request(build_user_message("Hello")))
    assert "urgent" in get_main_text(owner.open("/staff/lineage/thread/"))
    text = get_main_text(owner.open(f"/staff/lineage/thread/{call.recorded.thread.id}/change/"))
    assert "Hello" in text
    assert "Ticket ticket-1" in text


@pytest.mark.parametrize("has_default_site", [False, True])
def test_every_link_stays_on_the_hosts_own_site(owner, settings, monkeypatch, has_default_site):
    dispute.run_scenario()
    site = build_site(name="operations")
    site.site_url = None
    sites = {"ops": site, **({"admin": admin.site} if has_default_site else {})}
    mount_sites(settings, monkeypatch, **sites)

    paths = crawl_site(owner, "/ops/")
    assert [each for each in paths if not each.startswith("/ops/")] == []
    for suffix in ("/diff/", "/request.json", "/archive/hold/place/", "/archive/access/"):
        assert any(each.endswith(suffix) for each in paths), suffix


def test_get_absolute_url_follows_the_site_under_wsgi_and_asgi(owner, settings, monkeypatch):
    thread_id = record_exchange(build_request(build_user_message("Hi"))).recorded.thread.id
    without_console = admin.AdminSite(name="plain")
    without_console.register(User, ThreadLinkUserAdmin)
    site = build_site({User: ThreadLinkUserAdmin}, name="operations")
    mount_sites(settings, monkeypatch, admin=admin.site, ops=site, plain=without_console)
    asgi_client = AsyncClient()
    asgi_client.cookies = owner.cookies

    suffix = f"/lineage/thread/{thread_id}/change/"
    for get in (owner.get, async_to_sync(asgi_client.get)):
        assert f"/ops{suffix}" in get("/ops/auth/user/").text
        assert f"/admin{suffix}" in get("/plain/auth/user/").text
    owner.get("/ops/")
    assert Thread.objects.get().get_absolute_url() == f"/admin{suffix}"


def fetch_through_wsgi(prefix, url, cookie):
    environ = RequestFactory().get("/", HTTP_COOKIE=cookie).environ
    environ |= {"SCRIPT_NAME": prefix, "PATH_INFO": url.encode().decode("latin-1")}
    response = WSGIHandler()(environ, lambda *_: None)
    response.close()
    return response.text


def fetch_through_asgi(prefix, url, cookie):
    """Send no `root_path`, like a server behind a proxy that does not strip `prefix`."""
    headers = [(b"host", b"testserver"), (b"cookie", cookie.encode())]
    scope = {"type": "http", "method": "GET", "path": prefix + url, "headers": headers}

    async def exchange_messages():
        incoming, outgoing = asyncio.Queue(), asyncio.Queue()
        incoming.put_nowait({"type": "http.request"})
        await ASGIHandler()(scope, incoming.get, outgoing.put)
        return b"".join(outgoing.get_nowait().get("body", b"") for _ in range(outgoing.qsize()))

    return asyncio.run(exchange_messages()).decode()


@pytest.mark.parametrize("fetch", [fetch_through_wsgi, fetch_through_asgi])
def test_get_absolute_url_follows_the_site_under_a_script_prefix_and_a_language(
    owner, settings, monkeypatch, request, fetch
):
    thread_id = record_exchange(build_request(build_user_message("Hi"))).recorded.thread.id
    site = build_site({User: ThreadLinkUserAdmin}, name="operations")
    mount_sites(settings, monkeypatch, admin=admin.site)
    sys.modules[settings.ROOT_URLCONF].urlpatterns += i18n_patterns(path("büro/", site.urls))
    settings.USE_I18N = True
    settings.MIDDLEWARE = ["django.middleware.locale.LocaleMiddleware", *settings.MIDDLEWARE]
    settings.FORCE_SCRIPT_NAME = "/app"
    request.addfinalizer(clear_script_prefix)
    request.addfinalizer(translation.deactivate)
    cookie = "; ".join(f"{name}={morsel.value}" for name, morsel in owner.cookies.items())
    text = fetch("/app", "/de/büro/auth/user/", cookie)
    assert f"/app/de/b%C3%BCro/lineage/thread/{thread_id}/change/" in text


def test_the_admins_shortcut_view_reveals_none_of_our_rows(host_models, settings, monkeypatch):
    record_exchange(build_request(build_user_message("Hi")), org="other")
    thread = Thread.objects.get()
    mount_sites(settings, monkeypatch, admin=admin.site, plain=admin.AdminSite(name="plain"))
    client = create_staff_client(SUPPORT)

    def follow_shortcut(prefix, row):
        return client.get(f"/{prefix}/r/{ContentType.objects.get_for_model(row).pk}/{row.pk}/")

    for prefix in ("admin", "plain"):
        for row in (thread, thread.organization, thread.subject, thread.messages.first()):
            assert follow_shortcut(prefix, row).status_code == 404
    note = host_models.Note.objects.create(thread=thread)
    assert follow_shortcut("admin", note).url.endswith(thread.get_absolute_url())
    assert admin.site.get_model_admin(Thread).get_view_on_site_url(thread) is None


def test_a_site_without_a_sidebar_has_the_menu_above_the_page(owner, settings, monkeypatch):
    settings.TEMPLATES = [{**settings.TEMPLATES[0], "DIRS": []}]
    site = build_site()
    mount_sites(settings, monkeypatch, admin=site)
    for has_sidebar in (True, False):
        site.enable_nav_sidebar = has_sidebar
        assert owner.get("/admin/lineage/thread/").text.count('id="m-search"') == 1


@pytest.mark.parametrize(
    ("admin_app", "is_host_first"),
    [
        ("django.contrib.admin", False),
        ("django.contrib.admin", True),
        ("django.contrib.admin.apps.SimpleAdminConfig", False),
        ("shop.sites.HostAdminConfig", True),
    ],
)
def test_a_host_replaces_an_admin_class_in_either_app_order(tmp_path, admin_app, is_host_first):
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop/admin.py").write_text(HOST_ADMIN)
    (tmp_path / "shop/sites.py").write_text(HOST_SITES)
    contrib = [admin_app, "django.contrib.auth", "django.contrib.contenttypes"]
    own_apps = ["muniment", "archive", "lineage", "pgtrigger"]
    installed = [*contrib, *(["shop", *own_apps] if is_host_first else [*own_apps, "shop"])]
    result = subprocess.run(
        [sys.executable, "-c", HOST_SCRIPT, *installed],
        cwd=tmp_path,
        env={name: value for name, value in os.environ.items() if name != "DJANGO_SETTINGS_MODULE"},
        capture_output=True,
        text=True,
    )
    assert result.stdout.split() == ["TicketThreadAdmin", "CallAdmin"], result.stderr
