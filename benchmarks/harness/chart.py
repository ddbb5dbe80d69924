"""A bar chart as SVG, readable on a light or a dark page."""

from collections.abc import Mapping
from html import escape

LEFT, MAX_BAR_WIDTH, ROW_HEIGHT = 200, 440, 36
COLOURS = ("#8fb8de", "#2f6fad")


def render_paired_bars(rows: Mapping[str, tuple[float, float]], legend: tuple[str, str]) -> str:
    scale = MAX_BAR_WIDTH / max(max(pair) for pair in rows.values())
    shapes = []
    for series, label in enumerate(legend):
        x = LEFT + 230 * series
        shapes += [_render_bar(x, 8, 12, series), _render_text(x + 18, 18, label)]
    for row, (title, pair) in enumerate(rows.items(), 1):
        shapes.append(_render_text(LEFT - 10, row * ROW_HEIGHT + 18, title, anchor="end"))
        for series, value in enumerate(pair):
            y, width = row * ROW_HEIGHT + 14 * series, value * scale
            shapes += [
                _render_bar(LEFT, y, width, series),
                _render_text(LEFT + width + 6, y + 11, f"{value:.1f}"),
            ]
    size = f'width="{LEFT + MAX_BAR_WIDTH + 50}" height="{ROW_HEIGHT * (len(rows) + 1)}"'
    font = 'font-family="sans-serif" font-size="13" fill="#768390"'
    return "\n".join(
        [f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>', *shapes, "</svg>\n"]
    )


def _render_bar(x: float, y: float, width: float, series: int) -> str:
    return f'<rect x="{x}" y="{y}" width="{width:.1f}" height="12" fill="{COLOURS[series]}"/>'


def _render_text(x: float, y: float, label: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y}" text-anchor="{anchor}">{escape(label)}</text>'
