"""Formats values for the console's pages. `{% load muniment %}` has each function as a filter."""

import re
from collections.abc import Iterable
from datetime import datetime

from django.template.defaultfilters import date
from django.utils import timezone
from django.utils.html import format_html, format_html_join

from lineage.models import Subject, Thread
from lineage.ranges import iter_ranges, pack_ranges

UNKNOWN = "–"
MAX_RANGES = 8

_BADGE = '<span class="m-badge {}">{}</span>'
_STATUS_TONES = {
    "ok": "good",
    "sent": "warn",
    "incomplete": "warn",
    "error": "bad",
    "timeout": "bad",
}
# Controls, lone surrogates (which UTF-8 cannot hold), and marks that reorder the text around them.
_CONTROL_CHARACTERS = re.compile(
    "[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def escape_control_characters(value: object) -> str:
    """Replace each control character with its code point. The result is not HTML-escaped."""
    if value is None:
        return ""
    return _CONTROL_CHARACTERS.sub(lambda match: f"⟨U+{ord(match[0]):04X}⟩", str(value))


def format_number(value: float | None) -> str:
    """Format with thousands separators. None is shown as unknown, never as zero."""
    return f"{value:,.0f}" if isinstance(value, int | float) else UNKNOWN


def format_time(value: datetime | None, pattern: str = "j M Y, H:i") -> str:
    """Return a <time> element in the current time zone."""
    if not value:
        return UNKNOWN
    local = timezone.localtime(value) if timezone.is_aware(value) else value
    return format_html(
        '<time datetime="{}" title="{}">{}</time>',
        local.isoformat(),
        date(local, "l j F Y, H:i:s T"),
        date(local, pattern),
    )


def format_seq_ranges(seqs: Iterable[int]) -> str:
    """Format sequence numbers in order, with consecutive ones as ranges."""
    ranges = [
        f"#{first}" if first == last else f"#{first}–{last}"
        for first, last in iter_ranges(pack_ranges(sorted(seqs)))
    ]
    return ", ".join(ranges[:MAX_RANGES]) + ", …" * (len(ranges) > MAX_RANGES)


def render_status_badge(status: str) -> str:
    label = "OK" if status == "ok" else status.capitalize()
    return format_html(_BADGE, _STATUS_TONES.get(status, ""), label)


def render_state_badges(row: Subject | Thread) -> str:
    """Return a badge for each hold, restriction or erasure that covers `row`."""
    badges = [
        ("info", "On hold", row.is_held),
        ("warn", "Restricted", row.is_restricted),
        ("bad", "Being erased", row.is_erasing),
    ]
    return format_html_join(" ", _BADGE, [(tone, label) for tone, label, shown in badges if shown])
