"""Each test fails if a private API of Django that the console relies on changes."""

import pytest
from django.contrib import admin
from django.contrib.auth.models import User
from django.core.exceptions import ImproperlyConfigured
from django.db.models import Exists, OuterRef
from django.db.models.functions import Lower
from django.test import RequestFactory

from lineage.models import Attempt, Message, Thread
from muniment.console.classification import ContentSource
from muniment.console.query_inspection import find_query_sources
from tests.chat import build_request, build_user_message, record_exchange
from tests.staff import StaffClient, get_admin_url


class ViewOnlyMessageInline(admin.TabularInline):
    model = Message
    fields = ["role"]

    def has_change_permission(self, request, obj=None):
        return False


def test_create_formsets_skips_the_validation_of_rows_that_cannot_be_changed(commits):
    record_exchange(build_request(build_user_message("Hi")))
    thread = Thread.objects.get()
    data = {"messages-TOTAL_FORMS": 1, "messages-INITIAL_FORMS": 1}
    request = RequestFactory().post("/", {**data, "messages-0-id": thread.messages.first().id})
    request.user = User.objects.create_superuser("owner")
    model_admin = admin.ModelAdmin(Thread, admin.AdminSite())
    model_admin.inlines = [ViewOnlyMessageInline]

    [formset], [inline] = model_admin._create_formsets(request, thread, change=True)
    assert isinstance(inline, ViewOnlyMessageInline)
    assert formset.is_valid()  # Although the required `role` was not posted.


@pytest.mark.parametrize("view", ["history", "delete"])
def test_stock_views_report_a_missing_row_through_the_overridden_method(commits, view):
    client = StaffClient(User.objects.create_superuser("owner"))
    response = client.get(get_admin_url(f"muniment_grant_{view}", "ada@example.com"))
    assert response.status_code == 404
    assert "messages" not in response.cookies


@pytest.mark.parametrize(
    ("queryset", "expected"),
    [
        (Attempt.objects.filter(thread__key="a").order_by("-model", "?"), set()),
        (Attempt.objects.filter(error="a"), {ContentSource(Attempt)}),
        (Attempt.objects.order_by(Lower("error").desc()), {ContentSource(Attempt)}),
        (Attempt.objects.order_by("-thread__labels__a"), {ContentSource(Thread, "thread")}),
        (
            Attempt.objects.alias(text=Lower("thread__messages__text")).filter(text="a"),
            {ContentSource(Message, "thread__messages")},
        ),
    ],
    ids=["metadata", "where", "order_by_expression", "order_by_name", "annotation_and_joins"],
)
def test_a_query_exposes_the_columns_that_it_filters_and_sorts_by(queryset, expected):
    assert find_query_sources(queryset, set()) == expected


MESSAGES = Message.objects.filter(thread=OuterRef("id"))


@pytest.mark.parametrize(
    "queryset",
    [
        Thread.objects.filter(Exists(MESSAGES.filter(text="a"))),
        Thread.objects.filter(key__in=MESSAGES.values("text")),
        Thread.objects.filter(key__in=MESSAGES.values(lowered=Lower("text"))),
        Thread.objects.filter(key__in=MESSAGES.values("role").union(MESSAGES.values("text"))),
    ],
    ids=["where", "select", "annotations", "combined_queries"],
)
def test_a_subquery_exposes_the_columns_that_it_reads(queryset):
    with pytest.raises(ImproperlyConfigured, match=r"Message\.text in a subquery"):
        find_query_sources(queryset, set())
