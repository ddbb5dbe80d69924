"""Requests every URL of the admin as each role, and as a user of another organization."""

import io
import itertools
import re
from urllib.parse import urlencode
from zipfile import ZipFile

import pytest
from django.apps import apps
from django.contrib import admin
from django.contrib.auth.models import User
from django.test import Client
from django.urls import URLResolver

from archive.models import Access, Checkpoint, Finding, Leaf, Receipt, Salt
from lineage.models import Attempt, Message, Thread
from muniment.console.access import ScopedAdmin
from muniment.models.grants import (
    ADMINISTRATORS,
    AUDITORS,
    COMPLIANCE,
    ROLE_PERMISSIONS,
    SUPPORT,
    grant,
)
from tests.compliance import tenants
from tests.sql import run_sql
from tests.staff import StaffClient, create_staff_client, create_staff_user, get_admin_url

APP_LABELS = ("archive", "lineage", "muniment")
LOG_MODELS = (Access, Checkpoint, Leaf, Salt)
ARGUMENT_PATTERN = re.compile(r"<(?:\w+:)?(\w+)>")

GET = None
# The fields of every form in the console, so that each page finds those that it acts on.
ALL_FORM_FIELDS = {
    **{"q": "north", "phrase": "north", "messages": "", "reconstruction": "{}", "answer": ""},
    **{"reason": "Because.", "owner": "me", "ground": "request", "received_on": "2025-01-01"},
    **{"key": "north-person-gone", "tier": "lean", "text_days": 1, "revoke": "", "post": "yes"},
    **{"action": "delete_selected", "select_across": 1, "_selected_action": 1, "index": 0},
}


def iter_routes(patterns, prefix=""):
    for each in patterns:
        if isinstance(each, URLResolver):
            yield from iter_routes(each.url_patterns, prefix + str(each.pattern))
        else:
            yield prefix + str(each.pattern)


def get_argument_values(name, model, organization):
    if name == "object_id":
        rows = tenants.get_rows(model, organization)
        assert rows, f"populate_organization must create a {model.__name__}"
        return [row.pk for row in rows]
    by_model = {
        "call_id": Attempt,
        "thread_id": Thread,
        "receipt_id": Receipt,
        "finding_id": Finding,
    }
    if name in by_model:
        return [row.pk for row in tenants.get_rows(by_model[name], organization)]
    return {"seq": [1], "position": [1], "part": ["all"]}[name]


def build_urls(organization):
    """Return every admin URL of Muniment's apps, with the ids of the organization's rows."""
    index = get_admin_url("index")
    urls = [index, *(get_admin_url("app_list", label) for label in APP_LABELS)]
    for route in iter_routes(admin.site.get_urls()):
        label, name, *_ = [*route.split("/"), ""]
        if label not in APP_LABELS:
            continue
        model, names = apps.get_model(label, name), ARGUMENT_PATTERN.findall(route)
        template = index + ARGUMENT_PATTERN.sub("{}", route)
        choices = [get_argument_values(each, model, organization) for each in names]
        urls += [template.format(*values) for values in itertools.product(*choices)]
        if not names:
            urls += [
                f"{template}?{urlencode(query)}"
                for query in tenants.build_target_queries(organization)
            ]
    return [*urls, *build_autocomplete_urls()]


def build_autocomplete_urls():
    searchable = {model for model, page in admin.site._registry.items() if page.search_fields}
    sources = {
        field.related_model: {
            "app_label": model._meta.app_label,
            "model_name": model._meta.model_name,
            "field_name": field.name,
        }
        for model in apps.get_models()
        for field in model._meta.fields
        if field.related_model in searchable and field.related_model._meta.app_label in APP_LABELS
    }
    assert sources
    return [get_admin_url("autocomplete", **source) for source in sources.values()]


def get_body(page):
    body = page.getvalue()
    if page.get("Content-Type") == "application/zip":
        bundle = ZipFile(io.BytesIO(body))
        body = b"".join(bundle.read(name) for name in bundle.namelist())
    return body.decode(errors="replace")


def request_all_urls(client, organization, forms=(GET, ALL_FORM_FIELDS)):
    """Yield each URL, its response body, and whether the request added to the access log."""
    logged = Access.objects.count()
    for url, form in itertools.product(build_urls(organization), forms):
        page = client.open(url, form)
        assert page.status_code < 500, url
        body, before, logged = get_body(page), logged, Access.objects.count()
        yield url, body, logged > before


def dump_tables(*labels):
    """Return every row of these apps, except the logs that reads and downloads append to."""
    models = [model for label in labels for model in apps.get_app_config(label).get_models()]
    tables = {model._meta.db_table for model in models if model not in LOG_MODELS}
    return {table: sorted(run_sql(f"SELECT entry::text FROM {table} entry")) for table in tables}


@pytest.fixture
def outsider(north):
    south = tenants.populate_organization("south")
    user = create_staff_user(SUPPORT, "south")
    for group in ROLE_PERMISSIONS:
        grant(user, group, south)
    return StaffClient(user)


def test_every_admin_class_is_scoped():
    model_admins = [
        page for page in admin.site._registry.values() if page.opts.app_label in APP_LABELS
    ]
    assert model_admins
    assert [page for page in model_admins if not isinstance(page, ScopedAdmin)] == []


def test_without_a_login_every_url_redirects_to_the_login_page(north):
    for url in build_urls(north):
        assert Client().get(url).url.startswith(get_admin_url("login")), url


def test_another_organization_sees_nothing_and_changes_nothing(north, outsider):
    def dump_north_rows():
        ids = [str(north.id), *map(str, north.threads.values_list("id", flat=True))]
        rows = itertools.chain(*dump_tables(*APP_LABELS).values())
        return sorted(row for (row,) in rows if any(id in row for id in ids))

    before = dump_north_rows()
    ids = {
        str(id)
        for rows in (north.threads, north.subjects)
        for id in rows.values_list("id", flat=True)
    }
    for url, body, _ in request_all_urls(outsider, north):
        assert "north-" not in body.replace(ALL_FORM_FIELDS["key"], ""), url
        assert not [id for id in ids if id in body and id not in url], url
    assert dump_north_rows() == before
    assert not Access.objects.filter(organization=north, by=outsider.user.username).exists()


def test_no_count_or_filter_depends_on_another_organizations_data(north, outsider):
    list_urls = [
        each for each in build_urls(north) if "?" not in each and not re.search(r"\d", each)
    ]
    list_urls += build_autocomplete_urls()
    volatile = re.compile(r"<time.*?</time>|<svg.*?</svg>|<[^>]*>|[\d.]+\s[KM]B", re.DOTALL)

    def get_page_texts():
        return {each: volatile.sub("", outsider.get(each).text).split() for each in list_urls}

    before = get_page_texts()
    tenants.populate_organization("north", "-again")
    assert get_page_texts() == before


@pytest.mark.parametrize(
    ("group", "forms"), [(AUDITORS, [GET, ALL_FORM_FIELDS]), (ADMINISTRATORS, [GET])]
)
def test_auditors_and_administrators_see_no_content(north, group, forms):
    before = dump_tables("archive")
    pages = list(request_all_urls(create_staff_client(group, "north"), north, forms))
    for url, body, _ in pages:
        assert not re.search("north-(secret|restricted|erased|label|reason)", body), url
    assert any("north-model" in body for _, body, _ in pages)
    assert dump_tables("archive") == before


def test_support_reads_only_unrestricted_content_and_every_read_is_logged(north):
    before = dump_tables("archive", "lineage")
    pages = list(request_all_urls(create_staff_client(SUPPORT, "north"), north))
    for url, body, logged in pages:
        assert not re.search("north-(restricted|erased|reason)", body), url
        assert logged or "north-secret" not in body, url
    assert any("north-secret" in body for _, body, _ in pages)
    assert dump_tables("archive", "lineage") == before


def test_an_officer_reads_what_is_restricted_but_not_what_is_being_erased(north):
    pages = list(request_all_urls(create_staff_client(COMPLIANCE, "north"), north, [GET]))
    for url, body, logged in pages:
        assert "north-erased" not in body, url
        assert logged or not re.search("north-(secret|restricted)", body), url
    assert any("north-restricted" in body for _, body, _ in pages)


def test_a_superuser_cannot_edit_or_bulk_delete_evidence(north):
    threads = list(north.threads.filter(subject__erasing=False))
    querysets = [model.objects.filter(thread__in=threads) for model in (Message, Attempt)]
    querysets.append(Access.objects.filter(id__lte=Access.objects.latest("id").id))

    def dump_evidence():
        return [list(rows.order_by("id").values()) for rows in querysets]

    before = dump_evidence()
    assert list(
        request_all_urls(
            StaffClient(User.objects.create_superuser("root")), north, [ALL_FORM_FIELDS]
        )
    )
    assert dump_evidence() == before


@pytest.mark.parametrize("lookup", ["error__contains", "labels__order", "thread__labels__order"])
def test_a_lookup_in_the_url_cannot_reveal_content(north, lookup):
    auditor = create_staff_client(AUDITORS, "north")
    for name in ("lineage_attempt", "lineage_thread", "lineage_subject", "lineage_organization"):
        hit, miss = (
            auditor.get(get_admin_url(f"{name}_changelist", **{lookup: guess}))
            for guess in ("north-label" if "labels" in lookup else "north-secret", "wrong")
        )
        assert (hit.status_code, hit.text.count("<tr")) == (
            miss.status_code,
            miss.text.count("<tr"),
        )
