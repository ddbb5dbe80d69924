"""Selects the calls to replay, and describes what a run would send before it is created."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import batched
from uuid import UUID

from django.db.models import CharField, Count, F, Q, QuerySet, Sum, Value
from django.db.models.functions import MD5, Cast, Concat
from django.utils import timezone

from archive.access_log import Actor, get_actor_name
from archive.models import Access
from lineage.assembly.prompts import parse_prompt_label
from lineage.db.connections import disable_jit, independent_transaction
from lineage.exceptions import InvalidRequest
from lineage.formats import FORMATS
from lineage.identifiers import validate_key
from lineage.models import Attempt, Organization, Prompt, Tier
from lineage.models.attempts import AttemptQuerySet, AttemptWithUsage
from muniment.models.replays import Replay, ReplayRun
from muniment.replay.providers import Provider

DEFAULT_CONCURRENCY = 8
MAX_CONCURRENCY = 128
INSERT_BATCH_SIZE = 2000


@dataclass(frozen=True, slots=True)
class CallSelection:
    """Criteria for recorded calls. An empty field matches every call."""

    since: datetime | None = None
    until: datetime | None = None
    """Exclusive."""
    model: str = ""
    prompt_version: str = ""
    status: str = ""
    call: UUID | None = None
    fullest: int | None = None
    """Select only this many calls, those with the highest context window utilisation."""
    sample: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if self.fullest is not None and self.sample is not None:
            raise InvalidRequest("`fullest` and `sample` are mutually exclusive.")
        for name, count in ("fullest", self.fullest), ("sample", self.sample):
            if count is not None and count < 1:
                raise InvalidRequest(f"`{name}` must be at least 1, not {count}.")

    def __str__(self) -> str:
        phrases = [
            f"A sample of {self.sample:,} (seed {self.seed}) from calls" if self.sample
            else f"The {self.fullest:,} fullest calls" if self.fullest
            else "One call" if self.call
            else "Calls",
            self.model and f"to {self.model}",
            self.prompt_version and f"under prompt {self.prompt_version}",
            self.status and f"with status {self.status}",
            self.since and f"from {self.since:%Y-%m-%d %H:%M %Z}",
            self.until and f"before {self.until:%Y-%m-%d %H:%M %Z}",
        ]  # fmt: skip
        return " ".join(phrase for phrase in phrases if phrase)

    def filter_calls(self, organization: Organization) -> AttemptQuerySet:
        """Return every call that matches the criteria, replayable or not."""
        conditions = {
            "created_at__gte": self.since,
            "created_at__lt": self.until,
            "prompt_version": self.prompt_version,
            "status": self.status,
            "id": self.call,
        }
        calls = Attempt.objects.filter(
            Q(model=self.model) | Q(model_reported=self.model) if self.model else Q(),
            organization=organization,
            purpose=Attempt.Purpose.CONVERSATION,
            **{lookup: value for lookup, value in conditions.items() if value},
        )
        return calls.order_by("created_at", "id")

    def select_calls(
        self, organization: Organization, apis: Collection[str] = FORMATS
    ) -> QuerySet[AttemptWithUsage]:
        """Return the matching calls that are readable, have text, and are in one of `apis`."""
        readable = self.filter_calls(organization).readable()
        calls = readable.filter(api__in=list(apis)).exclude(tier=Tier.FINGERPRINT).with_usage()
        if self.fullest:
            by_usage = [F(name).desc(nulls_last=True) for name in ("utilisation", "context_tokens")]
            calls = calls.order_by(*by_usage, "id")
        elif self.sample:
            # A call's rank depends only on the seed, so a larger sample contains a smaller one.
            calls = calls.order_by(MD5(Concat(Value(f"{self.seed}:"), Cast("id", CharField()))))
        return calls[: self.fullest or self.sample]


@dataclass(frozen=True, slots=True)
class ReplayPlan:
    """What a run would send, and to which provider."""

    organization: Organization
    selection: CallSelection
    provider: Provider
    model: str
    prompt: Prompt | None
    call_count: int
    token_count: int
    """Input tokens, as amended or as the original provider counted them, or else estimated."""
    excluded_counts: dict[str, int]
    """The number of matching calls that cannot be sent, by reason."""

    def __str__(self) -> str:
        calls = f"{self.call_count:,} call{'s' * (self.call_count != 1)}"
        candidate = ReplayRun(model=self.model, prompt=self.prompt).candidate
        return (
            f"{calls}, about {self.token_count:,} input tokens, will go to "
            f"{self.provider.name} ({self.provider.host}) to try {candidate}."
        )


def build_plan(
    organization: Organization,
    selection: CallSelection,
    provider: Provider,
    model: str = "",
    prompt: Prompt | None = None,
) -> ReplayPlan:
    if not model and not prompt:
        raise InvalidRequest("Name a candidate model, a candidate prompt version, or both.")
    # Calls that are recorded while the user reviews the plan must not join it.
    now = timezone.now()
    selection = replace(selection, until=min(selection.until or now, now))
    calls = selection.select_calls(organization, provider.apis)
    with disable_jit():
        totals = calls.aggregate(
            call_count=Count("id"), token_count=Sum("context_tokens", default=0)
        )
    return ReplayPlan(
        organization,
        selection,
        provider,
        model and validate_key(model, "model"),
        prompt,
        totals["call_count"],
        totals["token_count"],
        _count_excluded_calls(selection.filter_calls(organization), provider),
    )


def _count_excluded_calls(calls: QuerySet[Attempt], provider: Provider) -> dict[str, int]:
    conditions = {
        "restricted or being erased": AttemptQuerySet.build_flag_condition("restricted", "erasing"),
        "kept without their text": Q(tier=Tier.FINGERPRINT),
        f"in a format that {provider.name} does not speak": ~Q(api__in=provider.apis),
    }
    aggregates = {
        f"reason_{index}": Count("id", filter=condition)
        for index, condition in enumerate(conditions.values())
    }
    counts = calls.aggregate(**aggregates).values()
    return {reason: count for reason, count in zip(conditions, counts, strict=True) if count}


def create_run(
    plan: ReplayPlan,
    *,
    by: Actor,
    purpose: str = Access.Purpose.QUALITY,
    concurrency: int = DEFAULT_CONCURRENCY,
    ticket: UUID | None = None,
) -> ReplayRun:
    """Store a run with one waiting `Replay` for each of the plan's calls. Nothing is sent."""
    with independent_transaction(), disable_jit():
        run = ReplayRun.objects.create(
            organization=plan.organization,
            by=get_actor_name(by),
            purpose=purpose,
            selection=str(plan.selection),
            provider=plan.provider.name,
            model=plan.model,
            prompt=plan.prompt,
            concurrency=concurrency,
            ticket=ticket,
        )
        calls = plan.selection.select_calls(plan.organization, plan.provider.apis)
        call_ids = calls.values_list("id", flat=True)[: plan.call_count].iterator()
        for batch in batched(call_ids, INSERT_BATCH_SIZE, strict=False):
            Replay.objects.bulk_create(Replay(run=run, original_id=call_id) for call_id in batch)
    return run


def get_prompt(organization: Organization, label: str) -> Prompt:
    """Return the prompt for a `label` such as `support@3`, or `support` for its latest version."""
    name, version = parse_prompt_label(label)
    prompts = organization.prompts.filter(name=name)
    prompt = (prompts if version is None else prompts.filter(version=version)).last()
    if prompt is None:
        raise InvalidRequest(f"No prompt {label} is registered.")
    return prompt
