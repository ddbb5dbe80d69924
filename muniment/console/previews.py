"""Prepares an erasure's counts and recipients for display, before the erasure or after it."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from archive import erasure
from archive.models import Access
from archive.models.receipts import COUNT_KINDS
from muniment.console.targets import Target
from muniment.models.hold_requests import HoldRequest

_COUNT_LABELS = {
    "subjects": "Subject record (key and labels)",
    "payloads": "Archived requests",
    "stubs": "Stubs of expired calls",
}


def build_preview_context(target: Target) -> dict[str, Any]:
    """Return the variables of the template that previews the erasure of `target`."""
    preview = erasure.preview(**target.kwargs)
    return {
        "preview": preview,
        "preview_counts": build_count_rows(preview.counts),
        "exports": parse_exports(preview.exports),
        "hold_requests": HoldRequest.objects.waiting()
        .covered_by(target.row)
        .select_related("thread"),
    }


def build_count_rows(counts: Mapping[str, int]) -> list[tuple[str, int]]:
    """Return the label and value of each non-zero count, with a host's own kinds last."""
    kinds = [*COUNT_KINDS, *sorted(set(counts) - set(COUNT_KINDS))]
    return [
        (_COUNT_LABELS.get(kind, kind.capitalize()), counts[kind])
        for kind in kinds
        if counts.get(kind)
    ]


def parse_exports(exports: list[dict[str, str]]) -> list[Access]:
    """Return the log entries that a preview or a receipt quotes, as unsaved instances."""
    return [
        Access(at=datetime.fromisoformat(entry["at"]), by=entry["by"], purpose=entry["purpose"])
        for entry in exports
    ]
