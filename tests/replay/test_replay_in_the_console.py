"""The console starts a replay, and shows its replies beside the originals."""

import threading

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.urls import reverse
from django.utils import timezone

import muniment
from archive.models import Access
from lineage.models import Organization, Subject
from muniment.models.grants import AUDITORS, COMPLIANCE, SUPPORT
from muniment.models.replays import ReplayRun
from tests.chat import build_request, build_user_message, record_exchange
from tests.provider import Reply, build_text_reply
from tests.staff import create_staff_client

REPLIES = {"same": "Refund is 82.40 today", "near": "Refund is 28.40 today", "far": "<b>No</b> \0"}


@pytest.fixture
def calls(provider):
    for key in REPLIES:
        record_exchange(
            build_request(build_user_message(key)),
            REPLIES["same"],
            thread=f"ticket-{key}",
            subject=key,
        )
    provider.respond = lambda request: build_text_reply(
        request, REPLIES.get(request.json["messages"][0]["content"], "Hm")
    )


@pytest.fixture
def run_url(calls, replay):
    run = replay("--model", "next", "--yes")["run"]
    return reverse("admin:muniment_replayrun_change", args=[run])


def build_form(**changes):
    fields = {"provider": "local", "model": "next", "purpose": "quality", "pick": "all"}
    organization = Organization.objects.get(slug="default").id
    return (
        fields
        | {"organization": organization, "count": 1, "seed": 0, "as_of": timezone.now()}
        | changes
    )


def test_an_officer_confirms_the_plan_and_only_that_is_sent(calls, provider):
    officer, url, form_data = (
        create_staff_client(COMPLIANCE),
        reverse("admin:muniment_replayrun_add"),
        build_form(),
    )
    plan = officer.post(url, form_data).context["plan"]
    assert "3 calls, about 30 input tokens, will go to local" in str(plan)
    record_exchange(build_request(build_user_message("Recorded meanwhile")))
    officer.post(url, form_data | {"agreed": str(plan), "model": "another"})
    assert not ReplayRun.objects.exists()

    started = officer.post(url, form_data | {"agreed": str(plan)})
    assert officer.post(url, form_data | {"agreed": str(plan)}).url == started.url
    run = ReplayRun.objects.get()
    for thread in threading.enumerate():
        if thread.name == str(run):
            thread.join()

    assert len(provider.received) == 3
    assert run.by == officer.user.username
    assert "3 of 3" in officer.open(started.url).text


def test_the_form_shows_every_field_and_what_the_plan_excludes(calls):
    Subject.objects.filter(key="near").update(restricted=True)
    page = create_staff_client(COMPLIANCE).post(
        reverse("admin:muniment_replayrun_add"), build_form()
    )

    assert [name for name in page.context["form"].fields if f'name="{name}"' not in page.text] == []
    assert "Send 2 calls" in page.text
    assert "Left out: 1 restricted or being erased." in page.text


def test_the_most_changed_come_first_with_their_words_marked(run_url):
    page = create_staff_client(SUPPORT).open(run_url).text

    assert page.index("ticket-far") < page.index("ticket-near") < page.index("ticket-same")
    assert "Refund is <del>82.40 </del>today" in page
    assert "Refund is <ins>28.40 </ins>today" in page
    assert "&lt;b&gt;No&lt;/b&gt; ⟨U+0000⟩" in page
    assert Access.objects.filter(action="read", purpose="dispute").count() == 3


def test_each_role_is_limited_to_its_permissions(run_url, provider):
    Subject.objects.filter(key="near").update(restricted=True)
    support, add_url = create_staff_client(SUPPORT), reverse("admin:muniment_replayrun_add")

    assert "28.40" not in support.open(run_url).text
    assert "Refund" not in create_staff_client(AUDITORS).open(run_url).text
    assert support.post(add_url, build_form()).status_code == 403
    assert support.post(run_url, {"resume": ""}).status_code == 403

    outsider = create_staff_client(COMPLIANCE, org="other")
    assert outsider.open(run_url).status_code == 404
    assert "organization" in outsider.post(add_url, build_form()).context["form"].errors
    officer = create_staff_client(COMPLIANCE)
    assert (
        "provider"
        in officer.post(add_url, build_form(provider=provider.url)).context["form"].errors
    )


def test_the_pages_take_a_fixed_number_of_queries(run_url, replay):
    for number in range(25):
        record_exchange(build_request(build_user_message("More")), thread=number)
    larger_run_url = reverse(
        "admin:muniment_replayrun_change", args=[replay("--model", "m", "--yes")["run"]]
    )
    reader, counts = create_staff_client(SUPPORT), []
    for url in run_url, larger_run_url:
        reader.open(url)
        with CaptureQueriesContext(connection) as queries:
            reader.open(url)
        counts.append(len(queries))

    assert counts[0] == counts[1]
    assert "21–28 of 28" in reader.open(larger_run_url + "?page=2").text
    assert ">28<" in reader.open(reverse("admin:muniment_replayrun_changelist")).text


def test_errors_on_either_side_are_shown(provider, replay):
    with muniment.record(build_request(build_user_message("Hi")), thread="t", subject="s") as call:
        call.settle({"error": {"message": "Overloaded then"}})
    provider.respond = Reply.from_json({"error": {"message": "Unknown model now"}}, status=400)
    run = replay("--model", "next", "--yes")["run"]

    page = (
        create_staff_client(SUPPORT)
        .open(reverse("admin:muniment_replayrun_change", args=[run]))
        .text
    )

    assert page.index("Overloaded then") < page.index("Unknown model now")
