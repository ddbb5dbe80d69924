"""Fixtures for console tests: a support user, and Chromium against a live server."""

import os
import shutil

import pytest
from django.apps import apps
from django.contrib.auth.management import create_permissions
from django.contrib.contenttypes.models import ContentType
from django.db import connection, connections
from playwright.sync_api import sync_playwright

from muniment.models.grants import SUPPORT
from tests.console.host_site import build_site, mount_sites
from tests.staff import PASSWORD, create_staff_client

BROWSERS = ("chromium", "chromium-browser", "google-chrome")
CHROMIUM_ARGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture
def support(commits):
    return create_staff_client(SUPPORT)


@pytest.fixture
def chromium():
    path = next(filter(None, map(shutil.which, BROWSERS)), None)
    if path is None:
        abort_test = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        abort_test("Chromium is not on the PATH, so the browser tests cannot run")
    return path


@pytest.fixture
def page(chromium, commits, live_server, monkeypatch):
    """A browser page. A script error, CSP violation or external request fails the test."""
    # Playwright runs an event loop in this thread, so it must not outlive the test.
    monkeypatch.setenv("DJANGO_ALLOW_ASYNC_UNSAFE", "true")
    errors = []

    def block_external_request(route):
        errors.append(f"requested {route.request.url}")
        route.abort()

    def record_csp_violation(message):
        if "Content Security Policy" in message.text:
            errors.append(message.text)

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_ARGS)
        page = browser.new_page(base_url=live_server.url, viewport={"width": 1360, "height": 900})
        page.route(lambda url: not url.startswith(live_server.url), block_external_request)
        page.on("console", record_csp_violation)
        page.on("pageerror", errors.append)
        yield page
        browser.close()
        connections.close_all()
    assert not errors


@pytest.fixture
def sign_in(page):
    """Takes a user from `tests.staff.create_staff_user`."""

    def submit_login_form(user):
        page.context.clear_cookies()
        page.goto("/admin/login/?next=/admin/")
        page.get_by_label("Username").fill(user.get_username())
        page.get_by_label("Password").fill(PASSWORD)
        page.get_by_role("button", name="Log in").click()
        page.get_by_role("navigation", name="Console").wait_for()

    return submit_login_form


@pytest.fixture
def host_models(commits, settings):
    """Install `host_app` and create its tables. Returns its models module."""
    settings.INSTALLED_APPS = [*settings.INSTALLED_APPS, "tests.console.host_app"]
    app_config = apps.get_app_config("host_app")
    create_permissions(app_config, verbosity=0)
    with connection.schema_editor() as editor:
        for model in app_config.get_models():
            editor.create_model(model)
    yield app_config.models_module
    with connection.schema_editor() as editor:
        for model in app_config.get_models():
            editor.delete_model(model)
    ContentType.objects.clear_cache()


@pytest.fixture
def subclass_admin(commits, settings, monkeypatch):
    """Return a function that serves /admin/ with a subclass that has the given attributes."""

    def mount_subclass(model, base, **attributes):
        site = build_site({model: type(f"Host{base.__name__}", (base,), attributes)})
        assert site.check(None) == []
        mount_sites(settings, monkeypatch, admin=site)

    return mount_subclass
