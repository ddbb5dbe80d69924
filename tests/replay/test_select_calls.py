import json
from datetime import UTC, datetime

import pytest

import muniment
from archive.models import Access
from lineage import formats
from lineage.identifiers import ThreadIdentifier
from lineage.models import Attempt, Subject, Thread
from lineage.recording.provenance import Provenance
from lineage.recording.request import Request
from lineage.recording.writer import PendingCall
from muniment.calls import Call
from tests.chat import build_completion, build_request, build_user_message, record_exchange


@pytest.fixture
def select_days(replay, tmp_path, settings):
    """Record a call on each of nine days. Return a function that gives a selection's days."""
    settings.TIME_ZONE = "UTC"
    for day in range(1, 10):
        request = build_request(build_user_message(str(day)), model="odd" if day % 2 else "even")
        provenance = Provenance.from_arguments(
            prompt_version=f"v{day // 5}", context_window=100 + abs(day - 4) * 10
        )
        created_at = datetime(2025, 3, day, 12, tzinfo=UTC)
        parsed_request = Request.from_mapping(request, formats.get_format("openai.chat"))
        with Call(
            PendingCall(
                parsed_request,
                ThreadIdentifier.from_keys(day, day),
                provenance,
                created_at=created_at,
            )
        ) as call:
            if day != 7:
                call.settle(build_completion("Noted."))

    def export_days(*options):
        path = tmp_path / "calls.jsonl"
        path.unlink(missing_ok=True)
        assert replay("--export", path, *options)["failure"] is None
        lines = map(json.loads, path.read_text().splitlines())
        return [int(line["request"]["messages"][0]["content"]) for line in lines]

    return export_days


def test_by_date_model_prompt_status_and_utilisation(select_days):
    assert select_days("--since", "2025-03-03", "--until", "2025-03-05") == [3, 4, 5]
    assert select_days("--until", "2025-03-02T12:00Z") == [1]
    assert select_days("--from-model", "even", "--from-prompt", "v1") == [6, 8]
    assert select_days("--status", "incomplete") == [7]
    assert select_days("--status", "ok", "--fullest", 3) == [4, 3, 5]


def test_a_seed_always_gives_the_same_sample(select_days):
    sample = select_days("--sample", 5, "--seed", 1)
    assert len(set(sample)) == 5
    assert select_days("--sample", 3, "--seed", 1) == sample[:3]
    assert any(select_days("--sample", 5, "--seed", seed) != sample for seed in (2, 3))


def test_restricted_subjects_replays_and_other_organizations_are_never_selected(
    select_days, replay
):
    replay("--model", "next", "--yes")
    record_exchange(build_request(build_user_message("99")), org="other")
    Subject.objects.filter(key="2").update(restricted=True)

    assert select_days("--org", "default") == [1, *range(3, 10)]


def test_an_export_is_logged_private_and_overwrites_nothing(replay, provider, tmp_path):
    call = record_exchange(request := build_request(build_user_message("half \ud83d")), "Whole")
    path = tmp_path / "calls.jsonl"

    replay("--export", path, "--purpose", "audit")

    line = json.loads(path.read_text())
    assert (line["id"], line["request"], line["reply"]) == (str(call.id), request, "Whole")
    assert list(Access.objects.values_list("action", "purpose", "call_id")) == [
        ("export", "audit", call.id)
    ]
    assert path.stat().st_mode & 0o077 == 0
    assert "exists" in replay("--export", path)["failure"]
    assert not provider.received


def test_the_fullest_calls_are_ranked_by_amended_usage(select_days, replay):
    muniment.amend(Attempt.objects.get(thread__key="9").id, input_tokens=140, source="billing")
    assert select_days("--status", "ok", "--fullest", 3) == [9, 4, 3]
    assert replay("--model", "next", "--fullest", 1, "--dry-run")["tokens"] == 140
    assert replay("--model", "next", "--status", "ok", "--sample", 8, "--yes")["done"] == 8


@pytest.mark.parametrize("model", [Subject, Thread])
@pytest.mark.parametrize("flag", ["restricted", "erasing"])
def test_a_plan_counts_the_calls_that_it_excludes(select_days, replay, model, flag):
    model.objects.filter(key="2").update(**{flag: True})

    report = replay("--model", "next", "--dry-run")

    assert (report["calls"], report["left_out"]) == (8, {"restricted or being erased": 1})
