"""Results as Markdown tables, which read well in a terminal and paste into the docs."""

from collections.abc import Iterable, Sequence


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [list(header), *([format_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    print()
    for line in lines:
        cells = (text.ljust(width) for text, width in zip(line, widths, strict=True))
        print("|", " | ".join(cells), "|", flush=True)


def format_cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.{2 if value < 10 else 1 if value < 100 else 0}f}"
    return "" if value is None else str(value)


def format_minimum(value: float, target: float) -> str:
    return f"{format_cell(value)} ({'meets' if value >= target else 'MISSES'} ≥ {target:,g})"


def format_maximum(value: float, target: float) -> str:
    return f"{format_cell(value)} ({'meets' if value <= target else 'MISSES'} ≤ {target:,g})"
