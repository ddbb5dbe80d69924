"""The console's look in a browser, under Django's own admin theme and under django-unfold."""

import pytest
from django.contrib import admin
from django.contrib.auth.models import User
from django.contrib.staticfiles import finders
from playwright.sync_api import expect
from unfold.sites import UnfoldAdminSite

from lineage.models import Attempt, Thread
from muniment.console.threads import ThreadAdmin
from muniment.demo.scenarios import dispute
from tests.console.host_site import build_site, mount_sites
from tests.staff import PASSWORD, StaffClient

FIND_UNDERLINED = """links => links
    .filter(link => getComputedStyle(link).textDecorationLine !== "none")
    .map(link => link.textContent)"""


class ActionThreadAdmin(ThreadAdmin):
    actions = ["announce"]

    @admin.action(description="Announce")
    def announce(self, request, queryset):
        self.message_user(request, f"Announced {queryset.get().key}.")


@pytest.fixture(params=["standalone", "django", "unfold"])
def theme(request, commits, settings, monkeypatch):
    site_class = admin.AdminSite
    if request.param != "standalone":
        settings.TEMPLATES = [{**settings.TEMPLATES[0], "DIRS": []}]
    if request.param == "unfold":
        # Its default AppConfig would replace `admin.site` for the rest of the test run.
        settings.INSTALLED_APPS = ["unfold.apps.BasicAppConfig", *settings.INSTALLED_APPS]
        settings.SECURE_CSP = {}  # It runs inline scripts.
        site_class = UnfoldAdminSite
    finders.get_finder.cache_clear()
    site = build_site({Thread: ActionThreadAdmin}, site_class=site_class)
    mount_sites(settings, monkeypatch, admin=site)
    yield request.param
    finders.get_finder.cache_clear()


def test_pages_have_their_titles_and_buttons_and_no_underlines(theme, page, live_server):
    dispute.run_scenario()
    call = Attempt.objects.get(thread__key=dispute.THREAD, number=6)
    client = StaffClient(User.objects.create_superuser("owner"))
    client.open(call.get_absolute_url())
    cookies = [(name, cookie.value) for name, cookie in client.cookies.items()]
    page.context.add_cookies(
        [{"name": name, "value": value, "url": live_server.url} for name, value in cookies]
    )

    for url, title, buttons in [
        (call.get_absolute_url(), "Call 6", ["Compare", "Replay", "Print", "Place a hold"]),
        (call.thread.get_absolute_url(), dispute.THREAD, ["Place a hold"]),
        (call.thread.subject.get_absolute_url(), dispute.SUBJECT, ["Export", "Erase…"]),
        ("/admin/muniment/dashboard/", "Dashboard", []),
        ("/admin/muniment/key/", "keys", ["Add "]),
        ("/admin/lineage/thread/", "Threads", []),
    ]:
        page.goto(url)
        heading = page.locator(".m-heading")
        expect(heading.get_by_role("heading")).to_contain_text(title, ignore_case=True)
        for button in buttons:
            expect(heading.locator(".m-button", has_text=button)).to_be_visible()
        expect(page.get_by_role("navigation", name="Console")).to_be_visible()
        expect(page.locator("form[action='/admin/logout/']")).to_be_attached()
        if theme == "unfold":
            expect(page.locator("#nav-sidebar")).to_be_visible()
        assert page.locator("#content a, .m-menu a").evaluate_all(FIND_UNDERLINED) == [], url

    page.locator("tr", has_text=dispute.THREAD).get_by_role("checkbox").check()
    page.get_by_label("Action:").select_option("announce")
    page.get_by_role("button", name="Run").click()
    expect(page.get_by_text(f"Announced {dispute.THREAD}.")).to_be_visible()


def test_the_filter_of_a_stock_list_stands_beside_it(page, sign_in):
    sign_in(User.objects.create_superuser("owner", password=PASSWORD))
    page.goto("/admin/auth/user/")
    container, table, sidebar = (
        page.locator(selector).bounding_box()
        for selector in ("#changelist", "#changelist-form", "#changelist-filter")
    )
    assert sidebar["x"] - (table["x"] + table["width"]) == pytest.approx(20, abs=1)
    assert sidebar["x"] + sidebar["width"] == pytest.approx(
        container["x"] + container["width"], abs=1
    )
