"""Content that a subclass's options reach stays within roles, purposes and the access log."""

import re

import pytest
from django.apps import apps
from django.contrib import admin
from django.contrib.auth.models import Permission, User
from django.contrib.contenttypes.admin import GenericTabularInline
from django.core.exceptions import ImproperlyConfigured
from django.db import connection
from django.db.models import Count, Exists, F, OuterRef
from django.http import HttpResponse
from django.template.defaultfilters import date
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

import muniment
from archive.models import Access, Hold
from lineage.models import Attempt, Message, Organization, Subject, Thread
from muniment import keys
from muniment.console.access import ScopedAdmin, open_content
from muniment.console.calls import CallAdmin
from muniment.console.classification import METADATA_FIELDS, reads_content
from muniment.console.keys import KeyAdmin
from muniment.console.subjects import SubjectAdmin
from muniment.console.threads import ThreadAdmin
from muniment.models.grants import ADMINISTRATORS, AUDITORS, COMPLIANCE, SUPPORT, grant
from muniment.models.hold_requests import HoldRequest
from muniment.models.keys import Key
from tests.chat import build_request, build_user_message, record_exchange
from tests.console.pages import CALL_LIST_URL, THREAD_LIST_URL, get_main_text
from tests.staff import StaffClient, create_staff_client, create_staff_user, get_admin_url

PROMPT_TEMPLATE = "console/access/purpose.html"
NAMES = ["open", "restricted", "erasing", "audited", "foreign"]


@pytest.fixture
def threads(commits):
    """A thread for each of NAMES, with `secret-NAME` in its message and its label."""
    for name in NAMES:
        record_exchange(
            build_request(build_user_message(f"secret-{name}"), model=f"model-{name}"),
            thread=name,
            subject=f"person-{name}",
            labels={"order": f"secret-{name}"},
            org=name if name in ("audited", "foreign") else "default",
        )
    Subject.objects.filter(key="person-restricted").update(restricted=True)
    Subject.objects.filter(key="person-erasing").update(erasing=True)
    return {thread.key: thread for thread in Thread.objects.all()}


def create_client(group):
    """Return a client for a user with `group` in "default", who only audits "audited"."""
    user = create_staff_user(group)
    grant(user, AUDITORS, Organization.objects.get(slug="audited"))
    return StaffClient(user)


def get_secrets(response):
    assert response.status_code == 200
    return [name for name in NAMES if f"secret-{name}" in response.text]


def get_listed_keys(response):
    return sorted(row.key for row in response.context["cl"].result_list)


def get_logged_keys(action):
    thread_ids = Access.objects.filter(action=action).values("thread_id")
    return sorted(Thread.objects.filter(id__in=thread_ids).values_list("key", flat=True))


def grant_permissions(client, *codenames):
    client.user.user_permissions.add(*Permission.objects.filter(codename__in=codenames))


class OrderFilter(admin.SimpleListFilter):
    title = parameter_name = "order"

    def lookups(self, request, model_admin):
        return [("any", "Any")]

    def queryset(self, request, queryset):
        return queryset.filter(labels__order__startswith=self.value()) if self.value() else None


class JoinFilter(OrderFilter):
    def queryset(self, request, queryset):
        return queryset.filter(messages__text__startswith=self.value()) if self.value() else None


class UndeclaredSubqueryFilter(OrderFilter):
    def queryset(self, request, queryset):
        messages = Message.objects.filter(
            thread=OuterRef("id"), text__startswith=self.value() or ""
        )
        return queryset.filter(Exists(messages)) if self.value() else None


@reads_content("messages__text")
class SubqueryFilter(UndeclaredSubqueryFilter):
    pass


@reads_content("messages__text")
def first_message(thread):
    return thread.messages.first().text


class MessageInline(admin.TabularInline):
    model = Message
    fields = ["seq", "role", "text"]

    def has_change_permission(self, request, obj=None):
        return True


def test_every_metadata_field_exists():
    for label, names in METADATA_FIELDS.items():
        assert names <= {field.name for field in apps.get_model(label)._meta.fields}


@pytest.mark.parametrize(
    ("group", "expected"),
    [(AUDITORS, []), (SUPPORT, ["open"]), (COMPLIANCE, ["open", "restricted"])],
)
@pytest.mark.parametrize(
    ("model", "base", "url", "column"),
    [
        (Thread, ThreadAdmin, THREAD_LIST_URL, "labels"),
        (Thread, ThreadAdmin, THREAD_LIST_URL, first_message),
        (Attempt, CallAdmin, CALL_LIST_URL, "thread__labels"),
    ],
)
def test_a_content_column_shows_and_logs_only_readable_rows(
    threads, subclass_admin, group, expected, model, base, url, column
):
    subclass_admin(model, base, list_display=[*base.list_display, column])
    client = create_client(group)
    assert (client.get(url).template_name == PROMPT_TEMPLATE) == bool(expected)
    assert not Access.objects.exists()
    response = client.open(url)
    assert len(response.context["cl"].result_list) == 4
    assert get_secrets(response) == get_logged_keys("read") == expected


def test_metadata_and_host_columns_need_no_purpose_and_are_sortable(threads, subclass_admin):
    subclass_admin(Thread, ThreadAdmin, list_display=["key", "subject__key", "created_at"])
    client = create_client(SUPPORT)
    for order, first_key in [("0", "audited"), ("-1", "restricted"), ("2", "open")]:
        response = client.get(f"{THREAD_LIST_URL}?o={order}")
        assert response.context["cl"].result_list[0].key == first_key
    assert not Access.objects.exists()


@pytest.mark.parametrize(
    ("options", "query"),
    [
        ({"search_fields": ["key", "messages__text"]}, "q=secret"),
        ({"search_fields": ["^labels__order"]}, "q=secret"),
        ({"list_filter": [OrderFilter]}, "order=secret"),
        ({"list_filter": [JoinFilter]}, "order=secret"),
        ({"list_filter": [SubqueryFilter]}, "order=secret"),
        ({"list_filter": ["messages__text"]}, "messages__text__startswith=secret"),
        (
            {"list_filter": [("messages__text", admin.EmptyFieldListFilter)]},
            "messages__text__isempty=0",
        ),
        ({"list_display": ["key", "labels"], "sortable_by": []}, "o=1"),
    ],
)
def test_a_query_on_content_matches_and_logs_only_readable_rows(
    threads, subclass_admin, options, query
):
    subclass_admin(Thread, ThreadAdmin, **options)
    url = f"{THREAD_LIST_URL}?{query}"
    assert get_listed_keys(create_client(AUDITORS).get(url)) == []
    support = create_client(SUPPORT)
    assert support.get(url).template_name == PROMPT_TEMPLATE
    assert not Access.objects.exists()
    assert get_listed_keys(support.open(url)) == get_logged_keys("search") == ["open"]
    assert get_listed_keys(create_client(COMPLIANCE).open(url)) == ["open", "restricted"]


def test_a_search_without_results_is_logged(threads, subclass_admin):
    subclass_admin(Thread, ThreadAdmin, search_fields=["messages__text"])
    assert get_listed_keys(create_client(SUPPORT).open(f"{THREAD_LIST_URL}?q=absent")) == []
    assert list(Access.objects.values_list("action", "organization__slug")) == [
        ("search", "default")
    ]


def test_unreadable_rows_still_match_by_metadata(threads, subclass_admin):
    subclass_admin(Thread, ThreadAdmin, search_fields=["key", "messages__text"])
    response = create_client(AUDITORS).get(f"{THREAD_LIST_URL}?q=restricted")
    assert get_listed_keys(response) == ["restricted"]


def test_a_restricted_thread_is_not_searched_through_its_subject(threads, subclass_admin):
    subclass_admin(Subject, SubjectAdmin, search_fields=["threads__messages__text"])
    request = build_request(build_user_message("hidden"))
    record_exchange(request, thread="sibling", subject="person-open", org="default")
    Thread.objects.filter(key="sibling").update(restricted=True)
    url = get_admin_url("lineage_subject_changelist", q="hidden")
    assert get_listed_keys(create_client(SUPPORT).open(url)) == []
    assert get_listed_keys(create_client(COMPLIANCE).open(url)) == ["person-open"]


def test_a_custom_search_cannot_add_other_organizations_or_content(threads, subclass_admin):
    def get_search_results(self, request, queryset, search_term):
        return queryset.none() | Thread.objects.filter(labels__order__icontains=search_term), False

    subclass_admin(
        Thread,
        ThreadAdmin,
        list_display=["key"],
        search_fields=["key"],
        get_search_results=get_search_results,
    )
    assert get_listed_keys(create_client(SUPPORT).open(f"{THREAD_LIST_URL}?q=secret")) == ["open"]


def test_autocompletion_never_searches_content(threads, subclass_admin):
    subclass_admin(Thread, ThreadAdmin, search_fields=["key", "messages__text"])
    client = create_client(COMPLIANCE)
    source = {"app_label": "lineage", "model_name": "attempt", "field_name": "thread"}
    for term, expected in [("secret", []), ("open", ["open"]), ("foreign", [])]:
        results = client.get(get_admin_url("autocomplete", term=term, **source)).json()["results"]
        assert [result["text"] for result in results] == expected


def search_all_threads(self, request, queryset, search_term):
    return Thread.objects.filter(key__contains=search_term).order_by("key"), False


def search_labels(self, request, queryset, search_term):
    return queryset.filter(labels__order__icontains=search_term), False


@reads_content("messages__text")
def search_messages(self, request, queryset, search_term):
    messages = Message.objects.filter(text__contains=search_term)
    return queryset.filter(id__in=messages.values("thread")), False


def annotate_order(self, request):
    return ThreadAdmin.get_queryset(self, request).annotate(order=F("labels__order"))


@pytest.mark.parametrize(
    ("options", "term", "expected_listed"),
    [
        ({"get_search_results": search_all_threads}, "foreign", []),
        ({"get_search_results": search_labels}, "secret", ["open"]),
        ({"get_search_results": search_messages}, "secret", ["open"]),
        ({"get_queryset": annotate_order, "search_fields": ["order"]}, "secret", ["open"]),
    ],
)
def test_a_custom_search_leaks_nothing_through_autocompletion(
    threads, subclass_admin, options, term, expected_listed
):
    subclass_admin(Thread, ThreadAdmin, **{"search_fields": ["key"], **options})
    client = create_client(SUPPORT)
    source = {"app_label": "lineage", "model_name": "attempt", "field_name": "thread"}
    assert client.get(get_admin_url("autocomplete", term=term, **source)).json()["results"] == []
    response = client.open(f"{THREAD_LIST_URL}?q={term}")
    assert get_listed_keys(response) == get_logged_keys("search") == expected_listed


def test_a_get_queryset_without_super_still_excludes_other_organizations(threads, subclass_admin):
    subclass_admin(
        Thread, ThreadAdmin, list_display=["key"], get_queryset=lambda *_: Thread.objects.all()
    )
    client = create_client(AUDITORS)
    assert get_listed_keys(client.get(THREAD_LIST_URL)) == sorted({*NAMES} - {"foreign"})
    assert client.get(threads["foreign"].get_absolute_url()).status_code == 404


def test_undeclared_content_in_a_subquery_is_refused(threads, subclass_admin):
    subclass_admin(Thread, ThreadAdmin, list_filter=[UndeclaredSubqueryFilter])
    with pytest.raises(ImproperlyConfigured, match=r"lineage\.Message\.text in a subquery"):
        create_client(AUDITORS).get(f"{THREAD_LIST_URL}?order=secret")


def test_facets_count_only_readable_rows(threads, subclass_admin):
    list_filter = [("attempts__error", admin.EmptyFieldListFilter), "held"]
    subclass_admin(
        Thread, ThreadAdmin, list_filter=list_filter, show_facets=admin.ShowFacets.ALWAYS
    )
    assert "Empty (0)" in get_main_text(create_client(AUDITORS).get(THREAD_LIST_URL))
    text = get_main_text(create_client(SUPPORT).open(THREAD_LIST_URL))
    assert "Empty (1)" in text
    assert "No (4)" in text


def test_filter_choices_list_no_content_and_no_other_organization(threads, subclass_admin):
    list_filter = ["organization", "thread", "thread__subject__key", "thread__messages__text"]
    subclass_admin(Attempt, CallAdmin, list_filter=[*list_filter, "model_reported", "error"])
    client = create_client(COMPLIANCE)
    response = client.get(CALL_LIST_URL)
    assert get_secrets(response) == []
    assert "foreign" not in response.text
    assert "person-audited" in response.text

    for name, expected_count in [("open", 1), ("foreign", 0)]:
        response = client.get(CALL_LIST_URL, {"thread__id__exact": threads[name].id})
        assert len(response.context["cl"].result_list) == expected_count
    assert client.get(CALL_LIST_URL, {"thread__labels__order": "x"}).status_code == 400


def test_host_filters_combine_with_the_filter_form_and_count_nothing(threads, subclass_admin):
    subclass_admin(Attempt, CallAdmin, list_filter=["tier"], search_fields=["thread__key"])
    client = create_client(SUPPORT)
    with CaptureQueriesContext(connection) as queries:
        response = client.get(f"{CALL_LIST_URL}?tier__exact=full&q=e&model=model-open")
    assert [call.thread.key for call in response.context["cl"].result_list] == ["open"]
    assert not [query for query in queries if "COUNT(" in query["sql"]]
    assert '<input type="hidden" name="tier__exact" value="full">' in response.text


def test_readonly_fields_and_inlines_show_content_only_to_readers(threads, subclass_admin):
    options = {"readonly_fields": ["version", "labels"], "inlines": [MessageInline]}
    subclass_admin(Thread, ThreadAdmin, **options)
    thread = threads["open"]
    response = create_client(AUDITORS).get(thread.get_absolute_url())
    assert get_secrets(response) == []
    assert f"{thread.version} Labels: Hidden" in get_main_text(response)
    assert "Message 1 (user) 1 User Hidden" in get_main_text(response)

    client = create_client(SUPPORT)
    text = get_main_text(client.open(thread.get_absolute_url()))
    assert 'Labels: {"order": "secret-open"}' in text
    assert "Message 1 (user) 1 User secret-open" in text
    management = {"messages-TOTAL_FORMS": 0, "messages-INITIAL_FORMS": 0}
    assert client.post(thread.get_absolute_url(), management).status_code == 403


def test_an_inline_guards_each_row_and_asks_for_the_subjects_purpose(threads, subclass_admin):
    class ThreadInline(admin.StackedInline):
        model = Thread
        fields = [("key", "labels")]

    class HoldInline(admin.TabularInline):
        model = Hold

    subclass_admin(Subject, SubjectAdmin, inlines=[ThreadInline, HoldInline])
    options = {"subject": "person-open", "org": "default"}
    request = build_request(build_user_message("Hi"))
    record_exchange(request, thread="sibling", labels={"a": "secret-restricted"}, **options)
    Thread.objects.filter(key="sibling").update(restricted=True)
    muniment.hold("person-open", reason="secret-audited", by="counsel", org="default")
    url = threads["open"].subject.get_absolute_url()

    support = create_client(SUPPORT)
    assert "person-open" in get_main_text(support.get(url))
    response = support.open(url)
    assert get_secrets(response) == get_logged_keys("read") == ["open"]
    assert "counsel" not in response.text
    assert get_secrets(create_client(AUDITORS).get(url)) == []
    assert get_secrets(create_client(COMPLIANCE).open(url)) == ["open", "restricted", "audited"]


@pytest.mark.parametrize("widget_option", ["radio_fields", "raw_id_fields"])
def test_a_hosts_inline_saves_under_its_own_permissions(
    threads, host_models, subclass_admin, widget_option
):
    attributes = {"model": host_models.Note, widget_option: {"call": admin.VERTICAL}}
    if widget_option == "raw_id_fields":
        attributes[widget_option] = ["call"]
    inline = type("NoteInline", (admin.TabularInline,), attributes)
    subclass_admin(Thread, ThreadAdmin, inlines=[inline], has_change_permission=lambda *_: True)
    thread, foreign_call = threads["open"], threads["foreign"].attempts.get()
    url = thread.get_absolute_url()
    data = {"notes-TOTAL_FORMS": 1, "notes-INITIAL_FORMS": 0, "notes-0-topic": "refund"}
    data |= {"key": "renamed", "_save": ""}

    client = create_client(AUDITORS)
    assert "notes-TOTAL_FORMS" not in client.get(url).text
    grant_permissions(client, "view_note")
    assert client.post(url, data).status_code == 403

    grant_permissions(client, "add_note")
    assert str(foreign_call.id) not in client.get(url).text
    response = client.post(url, {**data, "notes-0-call": foreign_call.id})
    assert "Select a valid choice" in response.text
    assert str(foreign_call) not in response.text
    assert not host_models.Note.objects.exists()

    assert client.post(url, data).url == url
    assert list(thread.notes.values_list("topic", flat=True)) == ["refund"]
    assert Thread.objects.get(id=thread.id).key == "open"


def test_posting_a_phrase_leaves_the_inlines_unbound(threads, host_models, subclass_admin):
    inline = type("NoteInline", (admin.TabularInline,), {"model": host_models.Note})
    subclass_admin(Attempt, CallAdmin, inlines=[inline], readonly_fields=["layout"])
    client = StaffClient(User.objects.create_superuser("owner"))
    url = threads["open"].attempts.get().get_absolute_url()
    response = client.open(url, {"phrase": "secret-open"})
    assert "Found." in get_main_text(response)
    assert "errorlist" not in response.text


def test_a_scoped_admin_guards_the_paths_of_a_hosts_model(threads, host_models, subclass_admin):
    subclass_admin(
        host_models.Note,
        ScopedAdmin,
        organization_path="thread__organization",
        list_display=["topic", "thread__labels"],
        list_editable=[],
    )
    notes = {
        name: host_models.Note.objects.create(thread=threads[name], topic=name) for name in NAMES
    }
    client = create_client(SUPPORT)
    assert get_secrets(client.open(get_admin_url("host_app_note_changelist"))) == ["open"]
    for name, status_code in [("open", 200), ("foreign", 404)]:
        url = get_admin_url("host_app_note_change", notes[name].id)
        assert client.get(url).status_code == status_code


def test_a_hosts_change_view_opens_content_as_the_manual_shows(
    threads, host_models, subclass_admin, settings
):
    class NoteAdmin(ScopedAdmin):
        organization_path = "thread__organization"
        list_display = ["id", "topic"]

        def change_view(self, request, object_id, *args, **kwargs):
            open_content(request, self.find(request, object_id).thread)
            return super().change_view(request, object_id, *args, **kwargs)

    settings.AUTHENTICATION_BACKENDS = ["django.contrib.auth.backends.ModelBackend"]
    subclass_admin(host_models.Note, NoteAdmin)
    client, status_codes = create_client(SUPPORT), []
    for name in NAMES:
        note = host_models.Note.objects.create(thread=threads[name], topic=name)
        status_codes.append(client.open(get_admin_url("host_app_note_change", note.id)).status_code)
    assert status_codes == [200, 403, 410, 403, 404]
    assert get_logged_keys("read") == ["open"]


@pytest.mark.parametrize(
    ("permission", "expected", "logged"),
    [
        ("view", ["audited", "erasing", "open", "restricted"], []),
        ("ask_for_hold", ["erasing", "open", "restricted"], []),
        ("read_content", ["open"], ["open"]),
        ("hold", [], []),
    ],
)
def test_an_action_gets_only_rows_where_its_permission_is_held(
    threads, subclass_admin, permission, expected, logged
):
    received = []

    @admin.action(permissions=[permission])
    def collect_keys(model_admin, request, queryset):
        received.extend(thread.key for thread in queryset)

    subclass_admin(Thread, ThreadAdmin, actions=[*ThreadAdmin.actions, collect_keys])
    data = {
        "action": "collect_keys",
        "index": 0,
        "_selected_action": [t.id for t in threads.values()],
    }
    create_client(SUPPORT).open(THREAD_LIST_URL, data)
    assert (sorted(received), get_logged_keys("read")) == (expected, logged)


def test_an_action_runs_from_a_rows_page_and_site_wide_actions_are_absent(threads, subclass_admin):
    received = []

    @admin.action(permissions=["hold"], location=list(admin.ActionLocation))
    def collect_keys(model_admin, request, queryset):
        received.extend(thread.key for thread in queryset)

    subclass_admin(
        Thread, ThreadAdmin, actions=[collect_keys], has_delete_permission=lambda *_: True
    )
    client = create_client(COMPLIANCE)
    assert "delete_selected" not in client.get(THREAD_LIST_URL).text
    for name in ("open", "audited"):
        url = threads[name].get_absolute_url()
        assert 'name="CHANGE_FORM-action"' in client.open(url).text
        client.post(
            url, {"CHANGE_FORM-action": "collect_keys", "_selected_action": threads[name].id}
        )
    assert received == ["open"]


def test_list_editable_is_refused_for_read_only_rows():
    options = {"list_display": ["id", "key"], "list_editable": ["key"]}
    model_admin = type("HostAdmin", (ThreadAdmin,), options)(Thread, admin.AdminSite())
    assert [error.id for error in model_admin.check()] == ["muniment.E101"]


def test_the_call_list_shows_and_filters_by_amended_usage(commits):
    request = build_request(build_user_message("Hi"))
    with muniment.record(request, thread="t", subject="s", context_window=1000) as call:
        call.settle({"choices": [{"message": {"role": "assistant", "content": "Hello"}}]})
    muniment.amend(call.id, source="billing", input_tokens=950)
    client = create_staff_client(SUPPORT)
    assert "OK 950 –" in get_main_text(client.get(CALL_LIST_URL, {"utilisation_from": 95}))
    assert client.get(CALL_LIST_URL, {"utilisation_to": 95}).context["cl"].result_list == []
    assert "95% of 1,000" in get_main_text(client.open(Attempt.objects.get().get_absolute_url()))


def test_a_keys_hash_is_never_shown_or_matched(commits, subclass_admin):
    key, _ = keys.create_key(by="owner")
    options = ("list_display", "readonly_fields", "search_fields", "list_filter")
    subclass_admin(Key, KeyAdmin, **dict.fromkeys(options, ("name", "hash")))
    url = get_admin_url("muniment_key_changelist")
    owner = StaffClient(User.objects.create_superuser("owner"))
    for client in (create_staff_client(ADMINISTRATORS), owner):
        for page_url in (url, key.get_absolute_url()):
            response = client.get(page_url)
            assert "Hidden" in get_main_text(response)
            assert key.hash not in response.text
        for query in ({"q": "sha256"}, {"hash": key.hash}, {"o": "1"}):
            assert not client.get(url, query).context["cl"].result_list


def test_fields_are_formatted_as_on_the_consoles_other_pages(threads, subclass_admin):
    columns = ["created_at", "thread__created_at", "thread__labels"]
    subclass_admin(Attempt, CallAdmin, list_display=columns)
    client = create_client(COMPLIANCE)
    call = threads["open"].attempts.get()
    times = [format_minute(row.created_at) for row in (call, call.thread)]
    response = client.open(CALL_LIST_URL)
    assert f'{times[0]} {times[1]} {{"order": "secret-open"}}' in get_main_text(response)
    assert len(re.findall("sortable column-", response.text)) == len(columns)

    hold = muniment.hold("person-open", reason="One.\nTwo.", by="counsel", org="default")
    response = client.open(get_admin_url("archive_hold_change", hold.id))
    assert f"Placed at: {format_minute(hold.placed_at)}" in get_main_text(response)
    assert "One.<br>Two." in response.text


def format_minute(value):
    return date(timezone.localtime(value), "j M Y, H:i")


def test_an_empty_period_of_the_date_hierarchy_is_not_an_empty_archive(threads, subclass_admin):
    subclass_admin(Thread, ThreadAdmin, date_hierarchy="created_at")
    response = create_client(SUPPORT).get(THREAD_LIST_URL, {"created_at__year": 2001})
    assert "Nothing matches" in get_main_text(response)


def test_a_typed_filter_value_is_read_as_the_fields_type(threads, subclass_admin):
    subclass_admin(Attempt, CallAdmin, list_filter=["thread__labels", "frame"])
    client = create_client(SUPPORT)
    for query, expected_count in [
        ('thread__labels={"order": "secret-open"}', 1),
        ("thread__labels=secret-open", 0),
        ("frame=not-hexadecimal", 0),
    ]:
        response = client.open(f"{CALL_LIST_URL}?{query}")
        assert len(response.context["cl"].result_list) == expected_count


def test_a_field_filter_marks_the_value_that_it_shares_with_the_filter_form(
    threads, subclass_admin
):
    subclass_admin(Attempt, CallAdmin, list_filter=["model"])
    response = create_client(SUPPORT).get(CALL_LIST_URL, {"model": "model-open"})
    assert re.findall(r'<li class="selected">\s*<a [^>]*>(.*?)</a>', response.text) == [
        "model-open"
    ]


@pytest.mark.parametrize("name", ["model", "status", "before"])
def test_a_filter_class_cannot_take_a_parameter_of_the_list(name):
    options = {"list_filter": [type("HostFilter", (OrderFilter,), {"parameter_name": name})]}
    model_admin = type("HostAdmin", (CallAdmin,), options)(Attempt, admin.AdminSite())
    [error] = model_admin.check()
    assert (error.id, repr(name) in error.msg) == ("muniment.E101", True)


def test_inlines_need_no_fields_and_link_only_to_pages_that_exist(
    threads, host_models, subclass_admin
):
    inlines = [
        type("Inline", (base,), {"model": model, "show_change_link": True})
        for base, model in [
            (admin.StackedInline, Message),
            (admin.TabularInline, Attempt),
            (admin.TabularInline, HoldRequest),
            (GenericTabularInline, host_models.Tag),
        ]
    ]
    subclass_admin(Thread, ThreadAdmin, inlines=tuple(inlines))
    thread = threads["open"]
    HoldRequest.objects.submit(thread, by="agent", reason="Litigation.")
    host_models.Tag.objects.create(row=thread, name="escalated")
    client = create_client(COMPLIANCE)
    grant_permissions(client, "view_tag")
    response = client.open(thread.get_absolute_url())
    assert re.findall(r'<a href="([^"]+)" class="inlineviewlink"', response.text) == [
        thread.attempts.get().get_absolute_url()
    ]
    assert "Litigation." in response.text
    assert "escalated" in response.text


@pytest.mark.parametrize(
    "query", ["", "?q=e", "?thread__notes__topic=refund", "?o=2", "?model=model-open"]
)
def test_paging_lists_each_row_once(threads, host_models, subclass_admin, query):
    @admin.display(ordering="note_count")
    def note_count(call):
        return call.note_count

    def get_queryset(self, request):
        return CallAdmin.get_queryset(self, request).annotate(note_count=Count("thread__notes"))

    subclass_admin(
        Attempt,
        CallAdmin,
        list_display=("__str__", "model", note_count),
        list_filter=("thread__notes__topic",),
        search_fields=("thread__notes__topic",),
        list_per_page=1,
        get_queryset=get_queryset,
    )
    for thread in [*threads.values()] * 2:
        host_models.Note.objects.create(thread=thread, topic="refund")
    client, listed_keys = create_client(SUPPORT), []
    next_query = query or "?"
    while next_query:
        changelist = client.get(CALL_LIST_URL + next_query).context["cl"]
        listed_keys += [call.thread.key for call in changelist.result_list]
        next_query = changelist.older
    assert sorted(listed_keys) == (["open"] if "model" in query else sorted({*NAMES} - {"foreign"}))


def test_an_action_takes_every_page_through_a_confirmation(threads, subclass_admin):
    received = []

    @admin.display(ordering="order")
    @reads_content("messages__text")
    def first_text(thread):
        return thread.order

    def get_queryset(self, request):
        texts = Message.objects.filter(thread=OuterRef("id")).values("text")
        return ThreadAdmin.get_queryset(self, request).annotate(order=texts[:1])

    @admin.action(permissions=["read_content"])
    def collect_keys(self, request, queryset):
        if "confirmed" not in request.POST:
            return HttpResponse("Confirm.")
        received.extend(thread.key for thread in queryset)
        return None

    subclass_admin(
        Thread,
        ThreadAdmin,
        list_display=["key", first_text],
        list_per_page=1,
        actions=("collect_keys",),
        collect_keys=collect_keys,
        get_queryset=get_queryset,
    )
    client, url = create_client(COMPLIANCE), f"{THREAD_LIST_URL}?o=2"
    assert "Select all threads on every page" in get_main_text(client.open(url))
    data = {"action": "collect_keys", "select_across": 1, "_selected_action": threads["open"].id}
    assert client.post(url, {**data, "index": 0}).text == "Confirm."
    client.post(url, {**data, "confirmed": 1})
    assert sorted(received) == ["open", "restricted"]
