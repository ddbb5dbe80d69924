"""The dashboard's figures are exact, and each links to the rows that it counts."""

import html
import re
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest
from django.contrib.auth.models import User
from django.utils import timezone
from hypothesis import given
from hypothesis import strategies as st

import muniment
from archive import maintenance, requests
from archive.models import ChoreRun
from archive.models.requests import get_current_date
from lineage import formats
from lineage.identifiers import ThreadIdentifier
from lineage.recording.outcomes import NO_RESPONSE, Outcome
from lineage.recording.provenance import Provenance
from lineage.recording.request import Request
from lineage.recording.writer import PendingCall
from muniment.console.dashboard import charts, statistics
from muniment.models.grants import COMPLIANCE
from tests.chat import build_completion, build_request, build_user_message
from tests.staff import StaffClient, create_staff_client, get_admin_url, get_page_text

CHAT_FORMAT = formats.get_format("openai.chat")


def record_call(hours_ago, status="ok", model="small", tokens=100, cached=0, org="default"):
    at = timezone.now() - timedelta(hours=hours_ago)
    request = Request.from_mapping(
        build_request(build_user_message("Hello"), model=model), CHAT_FORMAT
    )
    identifier = ThreadIdentifier.from_keys(f"thread-{at}", "customer-1", org)
    call = muniment.Call(
        PendingCall(
            request, identifier, Provenance.from_arguments(context_window=1000), created_at=at
        )
    )
    call.begin()
    usage = {"prompt_tokens": tokens, "completion_tokens": 5}
    usage["prompt_tokens_details"] = {"cached_tokens": cached}
    if status == "ok":
        call.finish(
            Outcome.from_response(
                build_completion("Hi", usage=None if tokens is None else usage), CHAT_FORMAT
            )
        )
    elif status != "sent":
        call.finish(NO_RESPONSE.with_error(status, "It broke."))
    return call.id


@pytest.fixture
def officer(commits):
    return create_staff_client(COMPLIANCE)


def get_dashboard(client, **query):
    return client.get(get_admin_url("muniment_dashboard_changelist", **query))


def get_listed_call_ids(client, url):
    return set(re.findall(r"/attempt/([-\w]{36})/", client.get(html.unescape(url)).text))


@pytest.mark.parametrize("zone", ["UTC", "Asia/Kolkata"])
def test_each_bar_links_to_as_many_calls_as_it_counts(officer, settings, zone):
    settings.TIME_ZONE = zone
    for hours, status, tokens in [
        (1, "ok", 99),
        (1, "ok", 100),
        (30, "ok", 1200),
        (30, "error", 0),
    ]:
        record_call(hours, status, tokens=tokens)
    record_call(31 * 24)
    record_call(1, org="elsewhere")
    context = get_dashboard(officer).context

    assert context["call_count"] == len(get_listed_call_ids(officer, context["call_list_url"])) == 4
    for chart in (context["status_chart"], context["utilisation_chart"]):
        assert sum(box.segment.count for box in chart.boxes) == 4
        for box in chart.boxes:
            assert len(get_listed_call_ids(officer, box.segment.url)) == box.segment.count


def test_tokens_have_amendments_applied_and_unknown_is_not_zero(officer):
    record_call(1, tokens=1000, cached=900)
    amended = record_call(2, tokens=500)
    muniment.amend(amended, source="billing", input_tokens=700, cache_read_tokens=100)
    muniment.amend(amended, source="billing", input_tokens=1000)
    record_call(1, "timeout", model="large")
    (small, url), (large, _) = get_dashboard(officer).context["models"]
    assert (small.call_count, small.input_tokens, small.cache_percent) == (2, 2000, 50)
    assert (large.failure_count, large.input_tokens, large.cache_percent) == (1, None, None)
    assert len(get_listed_call_ids(officer, url)) == 2


def test_an_amended_call_is_in_the_bar_of_its_amended_utilisation(officer):
    amended = record_call(1, tokens=None)
    muniment.amend(amended, source="billing", input_tokens=950)
    context = get_dashboard(officer).context
    (box,) = context["utilisation_chart"].boxes
    assert box.segment.title == "90% or more: 1"
    assert get_listed_call_ids(officer, box.segment.url) == {str(amended)}
    assert context["models"][0][0].input_tokens == 950


def test_a_call_exactly_on_a_boundary_is_in_the_upper_bar_and_its_list(officer):
    call_ids = [record_call(1, tokens=tokens) for tokens in range(0, 1000, 100)]
    boxes = get_dashboard(officer).context["utilisation_chart"].boxes
    assert [get_listed_call_ids(officer, box.segment.url) for box in boxes] == [
        {str(call_id)} for call_id in call_ids
    ]


def test_a_call_is_stuck_however_old_but_not_while_in_flight(officer):
    stuck = record_call(24 * 200, "sent")
    record_call(0, "sent")
    tile = get_dashboard(officer).context["tiles"][0]
    assert (tile.value, get_listed_call_ids(officer, tile.url)) == ("1", {str(stuck)})


@pytest.mark.parametrize("use_tz", [True, False])
def test_a_busy_period_is_truncated_and_links_to_the_earlier_calls(
    officer, monkeypatch, settings, use_tz
):
    monkeypatch.setattr(statistics, "MAX_CALLS", 2)
    for hours in (1, 2, 3):
        record_call(hours)
    settings.USE_TZ = use_tz
    page = get_dashboard(officer)
    assert page.context["call_count"] == 2
    assert "more than 2 calls" in get_page_text(page)
    earlier = re.search(r'href="(\?until=[^"]+)"', page.text)[1]
    assert officer.get(page.wsgi_request.path + earlier).context["call_count"] == 1


def test_the_tiles_show_overdue_erasures_storage_and_failing_upkeep(officer):
    record_call(1)
    assert "Neverupkeep last ran" in get_page_text(get_dashboard(officer))
    requests.receive(
        "customer-1", reason="Late.", by="a", received_on=get_current_date() - timedelta(days=40)
    )
    maintenance.run_once()
    ChoreRun.objects.update(error="")
    ChoreRun.objects.filter(name="delete objects").update(error="It failed.")
    text = get_page_text(get_dashboard(officer))
    for expected in ("1erasure due1 overdue", "about 1 object", "Just now", "1 chore failed"):
        assert expected in text


def test_a_new_installation_explains_how_to_start(commits):
    root = StaffClient(User.objects.create_superuser("root"))
    assert "Nothing has been recorded yet" in get_page_text(get_dashboard(root))


@pytest.mark.parametrize("query", [{"days": 5}, {"until": "0001-01-01"}, {"until": "soon"}])
def test_a_period_that_does_not_exist_is_refused(officer, query):
    assert get_dashboard(officer, **query).status_code == 400


@given(
    st.datetimes(datetime(2026, 3, 1), datetime(2026, 11, 30), timezones=st.just(UTC)),  # noqa: DTZ001
    st.timedeltas(timedelta(0), timedelta(days=90)),
    st.sampled_from(["Europe/Berlin", "America/Santiago", "Australia/Lord_Howe"]),
)
def test_buckets_cover_their_range_without_a_gap_when_clocks_change(until, duration, zone):
    with timezone.override(zone):
        buckets = statistics.TimeRange(until - duration, until).split_into_buckets()
    boundaries = [
        boundary.timestamp()
        for boundary in (*(bucket.since for bucket in buckets), buckets[-1].until)
    ]
    assert (boundaries[0], boundaries[-1]) == ((until - duration).timestamp(), until.timestamp())
    assert all(earlier <= later for earlier, later in pairwise(boundaries))
    assert len(buckets) <= 92


@given(st.lists(st.lists(st.integers(0, 20_000), max_size=5), min_size=1, max_size=92))
def test_every_count_is_visible_inside_its_chart(counts):
    columns = [charts.Column("1 Jan", [charts.Segment(n, "", "", "") for n in c]) for c in counts]
    chart = charts.build_stacked_chart(columns, width=640)
    assert len(chart.boxes) == sum(n > 0 for column in counts for n in column)
    for box in chart.boxes:
        assert box.height > 0
        assert box.y >= -2
        assert chart.left <= box.x < box.x + box.width <= chart.width
