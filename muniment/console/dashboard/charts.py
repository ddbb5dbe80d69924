"""Lays out a stacked bar chart for the SVG template. Coordinates are integers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

HEIGHT = 200
_LEFT, _TOP, _BOTTOM = 44, 10, 176
_MIN_BOX_HEIGHT = 2  # One failure among thousands of calls must still be visible.
_CHARACTER_WIDTH = 7


@dataclass(frozen=True, slots=True)
class Segment:
    count: int
    css_class: str
    title: str
    url: str


@dataclass(frozen=True, slots=True)
class Column:
    label: str
    segments: Sequence[Segment]


@dataclass(frozen=True, slots=True)
class Box:
    x: int
    y: int
    width: int
    height: int
    segment: Segment


@dataclass(frozen=True, slots=True)
class Chart:
    width: int
    boxes: list[Box]
    labels: list[tuple[int, str]]
    """Each label's x and text."""
    gridlines: list[tuple[int, int]]
    """Each gridline's y and count."""
    height: int = HEIGHT
    left: int = _LEFT


def build_stacked_chart(columns: Sequence[Column], width: int) -> Chart:
    max_count = max(sum(segment.count for segment in column.segments) for column in columns)
    tick_interval = _compute_tick_interval(max_count)
    ticks = range(0, max_count + tick_interval, tick_interval)
    scale = (_BOTTOM - _TOP) / max(ticks[-1], 1)
    pitch = (width - _LEFT - 8) / len(columns)
    bar_width = max(1, min(round(pitch * 0.72), 56))
    centres = [round(_LEFT + pitch * (index + 0.5)) for index in range(len(columns))]
    label_width = _CHARACTER_WIDTH * max(len(column.label) for column in columns)
    labelled_indexes = range(len(columns) - 1, -1, -math.ceil(label_width / pitch))
    return Chart(
        width,
        [
            box
            for column, centre in zip(columns, centres, strict=True)
            for box in _build_boxes(column, centre - bar_width // 2, bar_width, scale)
        ],
        [(centres[index], columns[index].label) for index in labelled_indexes],
        [(round(_BOTTOM - count * scale), count) for count in ticks],
    )


def _build_boxes(column: Column, x: int, width: int, scale: float) -> list[Box]:
    boxes, y = [], _BOTTOM
    for segment in column.segments:
        if segment.count:
            height = max(round(segment.count * scale), _MIN_BOX_HEIGHT)
            y -= height
            boxes.append(Box(x, y, width, height, segment))
    return boxes


def _compute_tick_interval(max_count: int) -> int:
    """Return the smallest of 1, 2, 5, 10, 20… that reaches `max_count` in four steps."""
    powers = range(len(str(max_count)) + 1)
    intervals = (digit * 10**power for power in powers for digit in (1, 2, 5))
    return int(next(interval for interval in intervals if 4 * interval >= max_count))
