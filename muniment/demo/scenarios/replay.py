"""A completed replay of one conversation, with scripted replies from the candidate model."""

from archive.evidence import evidence
from archive.models import Access
from lineage.formats import Part
from lineage.identifiers import ThreadIdentifier
from lineage.models import Attempt
from lineage.recording import writer
from lineage.recording.outcomes import Outcome
from lineage.recording.provenance import Provenance
from lineage.recording.writer import PendingCall
from muniment.calls import Call
from muniment.demo.client import ORG, ScriptedClient, build_response, record_thread
from muniment.models.replays import Replay, ReplayRun
from muniment.replay.results import ReplyContent, compute_change
from muniment.replay.sender import build_candidate_request, get_side_thread_key

# The user's message, the original reply, and the candidate model's reply.
_SCRIPT = [
    (
        "Can I return a mattress that I've slept on?",
        "Yes, within 100 nights. We collect it free of charge.",
        "Yes, within 100 nights, if it has no stains. We collect it for €20.",
    ),
    (
        "How soon would I get the money?",
        "Within five working days of the collection.",
        "Within five working days of our collecting it.",
    ),
    ("Thanks.", "You're welcome.", "You're welcome."),
]


def run_scenario() -> None:
    record_thread(_record_conversation, "ticket-4726", "customer-83", days_ago=6.2)


def _record_conversation(client: ScriptedClient) -> None:
    calls = [client.record_exchange(question, reply) for question, reply, _ in _SCRIPT]
    run = ReplayRun.objects.create(
        organization_id=client.prompt.organization_id,
        by="demo-officer",
        purpose=Access.Purpose.QUALITY,
        selection="The calls of one conversation",
        provider="demo",
        model="gpt-4o-mini",
        concurrency=1,
    )
    for call, (_, reply, candidate_reply) in zip(calls, _SCRIPT, strict=True):
        contents = [ReplyContent.from_parts([Part("text", t)]) for t in (reply, candidate_reply)]
        Replay.objects.create(
            run=run,
            original_id=call.id,
            candidate_id=_record_candidate(run, call, candidate_reply).id,
            state=Replay.State.DONE,
            change=compute_change(*contents),
        )


def _record_candidate(run: ReplayRun, call: Call, reply: str) -> Call:
    original = evidence(call.id, by=run.by, purpose=run.purpose, action=Access.Action.REPLAY)
    request = build_candidate_request(original, run)
    thread_id = original.attempt.thread_id
    key, subject = get_side_thread_key(run, thread_id), call.recorded.identifier.subject
    provenance = Provenance(provider=run.provider, purpose=Attempt.Purpose.REPLAY)
    side_thread = ThreadIdentifier(key, subject, ORG, parent_id=thread_id)
    candidate = Call(PendingCall(request, side_thread, provenance))
    candidate.begin()
    response = build_response(
        call.format.name, run.model, reply, len(request.body) // 4, candidate.id
    )
    outcome = Outcome.from_response(response, call.format)
    writer.settle_call(candidate.recorded, outcome, latency_ms=640)
    return candidate
