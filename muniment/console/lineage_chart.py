"""Builds the lineage chart: a row for each call, filled at the messages in its input."""

from collections.abc import Iterable
from dataclasses import dataclass
from uuid import UUID

from django.db.models import Max

from lineage.models import Attempt, Thread
from lineage.models.snapshots import fetch_snapshot_ranges
from lineage.ranges import iter_ranges

WIDTH = 300
MAX_HEIGHT = 240
MAX_ROWS = 40
MAX_ROW_HEIGHT = 12


@dataclass(frozen=True, slots=True)
class ChartRow:
    call_id: UUID
    number: int
    y: int
    earlier_path: str
    shown_path: str
    summarized_path: str


@dataclass(frozen=True, slots=True)
class LineageChart:
    rows: list[ChartRow]
    row_height: int
    call_count: int
    message_count: int

    @property
    def height(self) -> int:
        return len(self.rows) * self.row_height


def build_chart(thread: Thread, message_count: int, selected: Attempt | None) -> LineageChart:
    """Chart up to `MAX_ROWS` evenly spaced calls of `thread`, and the `selected` one."""
    call_count = thread.attempts.aggregate(last=Max("number"))["last"] or 0
    numbers = {1 + round(step * (call_count - 1) / (MAX_ROWS - 1)) for step in range(MAX_ROWS)}
    sample = thread.attempts.filter(number__in=[*numbers, selected.number if selected else 0])
    columns = ("id", "number", "snapshot", "summary__runs")
    calls = list(sample.exclude(snapshot=None).values_list(*columns))
    snapshot_ranges = fetch_snapshot_ranges([snapshot_id for _, _, snapshot_id, _ in calls])
    row_height = min(MAX_ROW_HEIGHT, MAX_HEIGHT // max(1, len(calls)))

    def build_svg_path(ranges: Iterable[tuple[int, int]], y: int) -> str:
        return "".join(
            f"M{left:.1f} {y}H{right:.1f}v{row_height - 1}H{left:.1f}z"
            for left, right in _compute_bars(ranges, WIDTH / max(1, message_count))
        )

    rows = []
    for index, (call_id, number, snapshot_id, summary_runs) in enumerate(calls):
        y, shown = index * row_height, snapshot_ranges.get(snapshot_id, [])
        earlier = [(1, max(last for _, last in shown))] if shown else []
        summarized = iter_ranges(summary_runs or [])
        paths = [build_svg_path(ranges, y) for ranges in (earlier, shown, summarized)]
        rows.append(ChartRow(call_id, number, y, *paths))
    return LineageChart(rows, row_height, call_count, message_count)


def _compute_bars(ranges: Iterable[tuple[int, int]], scale: float) -> list[list[float]]:
    """Return the left and right edge of each bar. Gaps under half a pixel are closed."""
    bars: list[list[float]] = []
    for first, last in sorted(ranges):
        left = (first - 1) * scale
        right = max(last * scale, left + 1)
        if bars and left - bars[-1][1] < 0.5:
            bars[-1][1] = right
        else:
            bars.append([left, right])
    return bars
