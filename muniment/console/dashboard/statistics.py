"""Exact statistics of at most `MAX_CALLS` calls, so that the cost does not grow with the table."""

from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import pairwise

from django.utils import timezone

from lineage.db.sql import load_sql
from lineage.fields import unescape_text
from lineage.models import Attempt, Organization
from lineage.models.attempts import AttemptQuerySet
from muniment.console.dashboard.queries import fetch_aggregate_row

MAX_CALLS = 20_000

_DAY, _HOUR, _MINUTE = timedelta(days=1), timedelta(hours=1), timedelta(minutes=1)
_COLUMNS = (
    "created_at",
    "status",
    "model",
    "latency_ms",
    "amended_input_tokens",
    "amended_output_tokens",
    "amended_cache_read_tokens",
    "context_tokens",
    "context_window",
)


@dataclass(frozen=True, slots=True)
class TimeRange:
    """Includes `since` and excludes `until`."""

    since: datetime
    until: datetime
    is_truncated: bool = False
    """Whether `since` was moved forward to stay within `MAX_CALLS`."""

    @property
    def bucket_size(self) -> timedelta:
        duration = self.until - self.since
        return _DAY if duration > 3 * _DAY else _HOUR if duration > 4 * _HOUR else 5 * _MINUTE

    def split_into_buckets(self) -> list[TimeRange]:
        """Split the range at each local midnight, hour or five minutes."""
        boundary = timezone.localtime(self.since).replace(hour=0, minute=0, second=0, microsecond=0)
        if self.bucket_size != _DAY:
            boundary = boundary.astimezone(
                UTC
            )  # Days follow a daylight saving change; hours do not.
        boundaries = [self.since]
        while (boundary := boundary + self.bucket_size) < self.until:
            if boundary > self.since:
                boundaries.append(boundary)
        return [TimeRange(*pair) for pair in pairwise([*boundaries, self.until])]


@dataclass(frozen=True, slots=True)
class ModelStatistics:
    """Token counts include amendments, and are None if no call reported one."""

    model: str
    call_count: int
    failure_count: int
    latencies_ms: list[int] | None
    """The median and the 95th percentile."""
    input_tokens: int | None
    output_tokens: int | None
    cache_read_tokens: int | None

    @property
    def cache_percent(self) -> float | None:
        if self.cache_read_tokens is None or not self.input_tokens:
            return None
        return 100 * self.cache_read_tokens / self.input_tokens


@dataclass(frozen=True, slots=True)
class CallStatistics:
    by_bucket: list[tuple[TimeRange, Counter[str]]]
    """The number of calls with each status, for each bucket."""
    by_decile: list[int]
    """The number of calls in each tenth of utilisation. The last includes those above 100%."""
    by_model: list[ModelStatistics]

    @property
    def by_status(self) -> Counter[str]:
        return sum((counts for _, counts in self.by_bucket), Counter[str]())


def select_time_range(organization: Organization, until: datetime, days: int) -> TimeRange:
    """Return the `days` before `until`, or as much of their end as holds `MAX_CALLS` calls."""
    until = _ensure_aware(until)
    time_range = TimeRange(until - days * _DAY, until)
    calls = _select_calls(organization, time_range).order_by("-created_at")
    for excluded_at in calls.values_list("created_at", flat=True)[MAX_CALLS : MAX_CALLS + 1]:
        return TimeRange(
            _ensure_aware(excluded_at) + timedelta.resolution, until, is_truncated=True
        )
    return time_range


def compute_call_statistics(organization: Organization, time_range: TimeRange) -> CallStatistics:
    buckets = [(bucket, Counter[str]()) for bucket in time_range.split_into_buckets()]
    calls = _select_calls(organization, time_range).with_usage().order_by().values(*_COLUMNS)
    calls_sql, calls_params = calls.query.sql_with_params()
    status_counts, decile_counts, model_rows = fetch_aggregate_row(
        load_sql("muniment.console.dashboard", "call_statistics").format(calls=calls_sql),
        [[bucket.since for bucket, _ in buckets], *calls_params],
    )
    for index, status, count in status_counts:
        buckets[index][1][status] = count
    return CallStatistics(
        buckets,
        [dict(decile_counts).get(decile, 0) for decile in range(10)],
        [ModelStatistics(unescape_text(model), *values) for model, *values in model_rows],
    )


def _select_calls(organization: Organization, time_range: TimeRange) -> AttemptQuerySet:
    return Attempt.objects.filter(
        organization=organization, created_at__gte=time_range.since, created_at__lt=time_range.until
    )


def _ensure_aware(value: datetime) -> datetime:
    """Add the current time zone to a naive `value`, which a host with `USE_TZ = False` has."""
    return value if timezone.is_aware(value) else timezone.make_aware(value)
