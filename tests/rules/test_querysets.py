"""The QuerySets, the model properties and the hot SQL statements agree on every rule."""

from contextlib import nullcontext
from dataclasses import astuple

import pytest
from django.db import transaction
from django.db.models import Count, Sum

import muniment
from lineage.db.connections import disable_jit
from lineage.formats import Usage, get_format
from lineage.identifiers import ThreadIdentifier
from lineage.models import Attempt, Message, Organization, Subject, Thread
from lineage.recording.provenance import Provenance
from lineage.recording.request import Request
from lineage.recording.state import clear_state_cache
from lineage.recording.writer import PendingCall
from tests.chat import build_completion, build_request, build_user_message, record_exchange
from tests.sql import run_sql

REQUEST = build_request(build_user_message("Hi"))
COVERED_THREADS = {
    "subject": {"parent", "side", "sibling"},
    "parent": {"parent", "side"},
    "side": {"side"},
}
ALL_THREADS = {"parent", "side", "sibling", "unrelated"}

pytestmark = pytest.mark.usefixtures("commits")


def build_side_call():
    parent_id = Thread.objects.get(key="parent").id
    identifier = ThreadIdentifier("side", "subject", parent_id=parent_id)
    request = Request.from_mapping(REQUEST, get_format("openai.chat"))
    return muniment.Call(PendingCall(request, identifier, Provenance()))


def set_flag(key, flag):
    """Set the flag on one row only. A hold or restriction would copy it to side threads."""
    (Subject if key == "subject" else Thread).objects.filter(key=key).update(**{flag: True})


def get_keys(queryset, lookup="key"):
    return set(queryset.values_list(lookup, flat=True))


@pytest.fixture
def side_call():
    """Creates `ALL_THREADS`, each with a call. The side thread's call is unsettled."""
    record_exchange(REQUEST, thread="parent", subject="subject")
    record_exchange(REQUEST, thread="sibling", subject="subject")
    record_exchange(REQUEST, thread="unrelated", subject="other")
    call = build_side_call()
    call.begin()
    return call


@pytest.mark.parametrize("flag", ["held", "restricted", "erasing"])
@pytest.mark.parametrize("flagged_key", COVERED_THREADS)
def test_a_flag_covers_the_row_and_its_dependents(side_call, flagged_key, flag):
    set_flag(flagged_key, flag)
    covered = COVERED_THREADS[flagged_key]
    for model, lookup in [(Thread, "key"), (Attempt, "thread__key"), (Message, "thread__key")]:
        rows = model.objects.all()
        assert get_keys(getattr(rows, flag)(), lookup) == covered
        assert get_keys(rows.expirable(), lookup) == ALL_THREADS - covered
        unreadable = set() if flag == "held" else covered
        assert get_keys(rows.readable(), lookup) == ALL_THREADS - unreadable
        erasing = covered if flag == "erasing" else set()
        assert get_keys(rows.not_erasing(), lookup) == ALL_THREADS - erasing
        trusted = rows.readable(restricted_in=[Organization.objects.get().id])
        assert get_keys(trusted, lookup) == ALL_THREADS - erasing

    assert {row.key for row in Thread.objects.all() if getattr(row, f"is_{flag}")} == covered
    subjects = {flagged_key} & {"subject"}
    assert get_keys(getattr(Subject.objects, flag)()) == subjects
    assert {row.key for row in Subject.objects.all() if getattr(row, f"is_{flag}")} == subjects
    if flag != "held":
        statement = (
            "SELECT key FROM lineage_thread thread, lineage_thread_flags(thread.id) flags"
            f" WHERE flags.{flag}"
        )
        assert {key for (key,) in run_sql(statement)} == covered


@pytest.mark.parametrize("is_cached", [True, False])
@pytest.mark.parametrize(
    ("flag", "error"), [("restricted", muniment.Restricted), ("erasing", muniment.Erased)]
)
@pytest.mark.parametrize("flagged_key", COVERED_THREADS)
def test_recording_refuses_exactly_the_unreadable_threads(
    side_call, flagged_key, flag, error, is_cached
):
    set_flag(flagged_key, flag)
    if not is_cached:
        clear_state_cache()
    readable = get_keys(Thread.objects.readable())
    for key in ("parent", "sibling"):
        with nullcontext() if key in readable else pytest.raises(error):
            record_exchange(REQUEST, thread=key, subject="subject")
    with pytest.raises(error):
        build_side_call().begin()


@pytest.mark.parametrize("flagged_key", COVERED_THREADS)
def test_a_call_that_is_being_erased_cannot_be_read_amended_or_settled(side_call, flagged_key):
    set_flag(flagged_key, "erasing")
    with pytest.raises(muniment.Erased):
        muniment.evidence(side_call.id)
    with pytest.raises(muniment.Erased):
        muniment.amend(side_call.id, source="billing", cost=1)
    side_call.settle(build_completion("Too late"))
    assert not Message.objects.filter(text="Too late").exists()


def test_a_thread_without_a_subject_is_readable_and_expirable():
    organization = Organization.objects.create(slug="default")
    thread = Thread.objects.create(organization=organization, key="imported")
    assert list(Thread.objects.readable()) == list(Thread.objects.expirable()) == [thread]
    assert (thread.is_held, thread.is_restricted, thread.is_erasing) == (False, False, False)
    assert run_sql("SELECT * FROM lineage_thread_flags(%s)", thread.id) == [(False, False)]


def test_restricted_in_exempts_only_the_named_organizations():
    for org in ("acme", "globex"):
        muniment.thread(org, subject="customer-1", org=org)
    Subject.objects.update(restricted=True)
    acme_ids = Organization.objects.filter(slug="acme").values_list("id", flat=True)
    assert get_keys(Thread.objects.readable(restricted_in=acme_ids)) == {"acme"}
    assert get_keys(Thread.objects.readable(restricted_in=set(acme_ids))) == {"acme"}


def test_top_level_excludes_side_threads_and_its_rows_can_be_locked(side_call):
    with transaction.atomic():
        threads = Thread.objects.top_level().expirable().select_for_update(of=["self"])
        assert {thread.key for thread in threads} == ALL_THREADS - {"side"}


def record_call_with_usage(usage, **provenance):
    with muniment.record(REQUEST, thread="t", subject="s", **provenance) as call:
        call.settle(build_completion("Hello", usage=usage))
    return call


def test_an_amended_count_gives_the_same_usage_everywhere(django_assert_num_queries):
    call = record_call_with_usage(None, context_window=1000)
    estimated = Attempt.objects.with_usage().get()
    assert estimated.amended_input_tokens is None
    assert estimated.utilisation == estimated.estimated_tokens / 1000
    assert muniment.Headroom.of(estimated).estimated

    muniment.amend(call.id, source="billing", input_tokens=950)
    attempt = Attempt.objects.with_usage().get(utilisation__gte=0.95, amended_input_tokens=950)
    assert (attempt.input_tokens, attempt.context_tokens, attempt.utilisation) == (None, 950, 0.95)
    with django_assert_num_queries(0):
        assert muniment.Headroom.of(attempt) == muniment.Headroom(950, 1000, estimated=False)
    evidence = muniment.evidence(call.id)
    assert evidence.usage == attempt.get_usage() == Usage(input_tokens=950)
    assert muniment.Headroom.of(evidence.attempt).utilisation == 0.95


@pytest.mark.parametrize("max_hashed", [2, 3], ids=["index probe", "hashed"])
def test_each_count_comes_from_the_latest_amendment_that_has_it(monkeypatch, max_hashed):
    monkeypatch.setattr("lineage.models.attempts.MAX_HASHED_AMENDMENTS", max_hashed)
    call = record_call_with_usage({"prompt_tokens": 10, "completion_tokens": 2})
    muniment.amend(call.id, source="a", input_tokens=30, cache_read_tokens=5)
    muniment.amend(call.id, source="b", input_tokens=0, cache_write_tokens=7)
    muniment.amend(call.id, source="c", input_tokens=None, cost="0.02")
    assert astuple(Attempt.objects.get().get_usage()) == (0, 2, 5, 7)
    assert astuple(muniment.evidence(call.id).usage) == (0, 2, 5, 7)
    assert Attempt.objects.with_usage().get().context_tokens == 0


def test_usage_can_be_ordered_aggregated_and_used_in_a_subquery():
    calls = [
        record_call_with_usage({"prompt_tokens": count}, context_window=1000)
        for count in (100, 200, 300)
    ]
    muniment.amend(calls[0].id, source="billing", input_tokens=400)
    muniment.amend(calls[0].id, source="invoice", input_tokens=500)
    attempts = Attempt.objects.with_usage()
    assert [attempt.number for attempt in attempts.order_by("-utilisation")] == [1, 3, 2]
    assert attempts.aggregate(total=Sum("amended_input_tokens")) == {"total": 1000}
    by_model = attempts.values_list("model").annotate(Count("id"), Sum("amended_input_tokens"))
    assert list(by_model) == [("gpt-4o", 3, 1000)]
    by_utilisation = attempts.values_list("utilisation").annotate(Count("id"))
    assert sorted(by_utilisation) == [(0.2, 1), (0.3, 1), (0.5, 1)]
    replies = Message.objects.filter(attempt__in=attempts.filter(utilisation__gte=0.3))
    assert get_keys(replies, "attempt__number") == {1, 3}


def test_utilisation_is_unknown_without_a_context_window():
    record_exchange({**REQUEST, "model": "unpublished"})
    attempt = Attempt.objects.with_usage().get()
    assert (attempt.context_tokens, attempt.utilisation) == (10, None)


def test_disable_jit_lasts_only_for_its_transaction():
    run_sql("SET jit = on")
    with disable_jit():
        assert run_sql("SHOW jit") == [("off",)]
    assert run_sql("SHOW jit") == [("on",)]
    run_sql("RESET jit")
