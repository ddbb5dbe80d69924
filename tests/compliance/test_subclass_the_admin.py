"""Django's admin options work on a subclass of every admin class, within the user's roles."""

import re
from types import ModuleType

import pytest
from django.apps.registry import Apps
from django.contrib import admin
from django.db import connection, models
from django.test.utils import CaptureQueriesContext
from django.urls import path, reverse

from archive.models import Access, Hold, Restriction
from lineage.models import Subject
from muniment.console import register_admin
from muniment.models.grants import ADMINISTRATORS, COMPLIANCE, grant
from tests.compliance import tenants
from tests.staff import create_staff_client

LIST_OPTIONS = ["list_display", "list_filter", "search_fields", "actions"]
DETAIL_OPTIONS = ["inlines", "readonly_fields"]
CONTENT_PATTERN = re.compile("north-(secret|restricted|erased|label|reason)")


def get_admin_classes():
    site = admin.AdminSite(name="inventory")
    register_admin(site)
    return {model: type(model_admin) for model, model_admin in site._registry.items()}


ADMIN_CLASSES = get_admin_classes()


def get_field_names(model):
    return [field.name for field in model._meta.concrete_fields]


def get_url(model, view, *args, **query):
    name = f"host:{model._meta.app_label}_{model._meta.model_name}_{view}"
    return reverse(name, args=args, query=query)


@pytest.fixture
def mount_site(settings):
    """Return a function that serves subclasses at /host/, beside the default site."""

    def create_site(options_by_model):
        site = admin.AdminSite(name="host")
        for model, options in options_by_model.items():
            site.register(model, ADMIN_CLASSES[model], **options)
        register_admin(site)
        urlconf = ModuleType("host_urls")
        urlconf.urlpatterns = [path("admin/", admin.site.urls), path("host/", site.urls)]
        settings.ROOT_URLCONF = urlconf
        return site

    return create_site


@pytest.fixture
def note_models(north):
    """For each registered model, a host's model with a foreign key to it."""

    def create_model(parent):
        meta = type("Meta", (), {"app_label": "host", "apps": Apps()})
        attributes = {
            "__module__": __name__,
            "Meta": meta,
            "id": models.AutoField(primary_key=True),
            "parent": models.ForeignKey(parent, models.DO_NOTHING, "notes+", db_constraint=False),
            "text": models.TextField(),
        }
        model = type(f"{parent.__name__}Note", (models.Model,), attributes)
        model._meta.get_field("parent").do_related_class(parent, model)
        return model

    created = {parent: create_model(parent) for parent in ADMIN_CLASSES}
    with connection.schema_editor() as editor:
        for model in created.values():
            editor.create_model(model)
    yield created
    with connection.schema_editor() as editor:
        for model in created.values():
            editor.delete_model(model)


def get_marker(row):
    return f"marker-{row.pk}-"


def mark_rows(model_admin, request, queryset):
    model_admin.marked_pks = set(queryset.values_list("pk", flat=True))


class NoteInline(admin.TabularInline):
    def has_view_permission(self, request, obj=None):
        return True


def build_option(option, model, note_model):
    """Return a value for `option` that names every field, content included, where it can."""
    return {
        "list_display": [*ADMIN_CLASSES[model].list_display, get_marker, *get_field_names(model)],
        "list_filter": get_field_names(model),
        "search_fields": [f"={model._meta.pk.name}"],
        "actions": [mark_rows],
        "inlines": [type("Inline", (NoteInline,), {"model": note_model})],
        "readonly_fields": [get_marker, *get_field_names(model)],
    }[option]


class ModelPages:
    """Requests the pages of one model, and checks each for content and for the other tenant."""

    def __init__(self, client, model):
        self.client, self.model = client, model

    def get_page(self, view, *args, data=None, **query):
        url = get_url(self.model, view, *args, **query)
        page = self.client.open(url) if data is None else self.client.post(url, data, follow=True)
        assert page.status_code == 200
        assert not CONTENT_PATTERN.search(page.text)
        assert "south" not in page.text
        assert '="/admin/' not in page.text
        return page

    def get_listed_pks(self, **query):
        return [row.pk for row in self.get_page("changelist", **query).context["cl"].result_list]


@pytest.mark.parametrize("option", LIST_OPTIONS + DETAIL_OPTIONS)
def test_an_option_works_on_a_subclass_of_every_admin_class(
    north, note_models, mount_site, subtests, option
):
    south = tenants.populate_organization("south")
    client = create_staff_client(ADMINISTRATORS, "north")  # Opens every page, and reads no content.
    site = mount_site(
        {
            model: {option: build_option(option, model, note_models[model])}
            for model in ADMIN_CLASSES
        }
    )
    for model in ADMIN_CLASSES:
        with subtests.test(ADMIN_CLASSES[model].__name__):
            model_admin = site.get_model_admin(model)
            has_page = (
                model_admin.has_list_page if option in LIST_OPTIONS else model_admin.has_detail_page
            )
            error_ids = [error.id for error in model_admin.check()]
            if not has_page:
                assert "muniment.E101" in error_ids
                continue
            assert error_ids == []

            pages = ModelPages(client, model)
            pks = pages.get_listed_pks()
            pk, foreign_pk = pks[0], tenants.get_rows(model, south)[0].pk
            match option:
                case "list_display":
                    assert f"marker-{pk}-" in pages.get_page("changelist").text
                case "list_filter":
                    assert pages.get_listed_pks(id=pk) == [pk]
                    assert pages.get_listed_pks(id=foreign_pk) == []
                case "search_fields":
                    assert 'id="searchbar"' in pages.get_page("changelist").text
                    assert pages.get_listed_pks(q=pk) == [pk]
                    assert pages.get_listed_pks(q=foreign_pk) == []
                case "actions":
                    assert 'value="mark_rows"' in pages.get_page("changelist").text
                    data = {"action": "mark_rows", "index": 0, "_selected_action": [pk, foreign_pk]}
                    pages.get_page("changelist", data=data)
                    assert model_admin.marked_pks == {pk}
                case "inlines":
                    note_models[model].objects.create(parent_id=pk, text="A note of the host")
                    assert "A note of the host" in pages.get_page("change", pk).text
                case "readonly_fields":
                    assert f"marker-{pk}-" in pages.get_page("change", pk).text
            assert client.get(get_url(model, "change", foreign_pk)).status_code == 404


def test_a_content_column_is_shown_to_an_officer_and_logged(north, mount_site):
    columns = {Subject: "labels", Hold: "reason", Restriction: "reason"}
    mount_site({model: {"list_display": ["id", name]} for model, name in columns.items()})
    officer = create_staff_client(COMPLIANCE, "north")
    for model in columns:
        entry_count = Access.objects.count()
        page = officer.open(get_url(model, "changelist"), purpose="audit")
        assert CONTENT_PATTERN.search(page.text), model
        assert Access.objects.count() > entry_count, model


def test_no_list_needs_more_queries_for_more_rows(north, mount_site):
    mount_site({})
    client = create_staff_client(ADMINISTRATORS, "north")
    grant(client.user, COMPLIANCE, north)

    def count_queries(model):
        with CaptureQueriesContext(connection) as queries:
            assert client.get(get_url(model, "changelist")).status_code == 200
        return len(queries)

    listed_models = [model for model in ADMIN_CLASSES if ADMIN_CLASSES[model].has_list_page]
    before = {model: count_queries(model) for model in listed_models}
    tenants.populate_organization("north", "-again")
    assert {model: count_queries(model) for model in listed_models} == before
