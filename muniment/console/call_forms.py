"""The forms on a call's page: check its input for a phrase, or against a reconstruction."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any

from django import forms

from archive.evidence import Evidence
from archive.search.phrases import Excerpt, Phrase
from lineage.models import Attempt, Message, Summary
from lineage.serialization import serialize_sorted
from muniment.console.inclusion import InclusionMark, InclusionMarker
from muniment.console.message_scan import find_hits
from muniment.console.search import PhraseField

MAX_OMISSIONS = 20
MAX_SUMMARIES = 20


@dataclass(frozen=True, slots=True)
class Omission:
    """A message that has the phrase, and that the call's input did not include."""

    message: Message
    excerpt: Excerpt
    mark: InclusionMark


class PhraseCheckForm(forms.Form):
    phrase = PhraseField("Phrase or figure")

    def build_result_context(self, marker: InclusionMarker, evidence: Evidence) -> dict[str, Any]:
        text = self.cleaned_data["phrase"]
        shown = evidence.shown(text)
        if shown.verdict == "found" or not evidence.basis:
            return {"shown": shown}
        return {
            "shown": shown,
            "omissions": _find_omissions(marker, Phrase(text)),
            "other_summary": _find_in_other_summaries(marker.call, Phrase(text)),
        }


class ReconstructionForm(forms.Form):
    reconstruction = forms.CharField(
        label="The request, as JSON", widget=forms.Textarea({"rows": 5, "spellcheck": "false"})
    )

    def clean_reconstruction(self) -> Any:
        try:
            return json.loads(self.cleaned_data["reconstruction"].lstrip("\ufeff"))
        except ValueError as error:
            raise forms.ValidationError(f"This is not JSON. {error}.") from None
        except RecursionError:
            raise forms.ValidationError("This is nested too deeply to be a request.") from None

    def build_result_context(self, marker: InclusionMarker, evidence: Evidence) -> dict[str, Any]:
        value = self.cleaned_data["reconstruction"]
        if isinstance(value, dict) and evidence.matches(value):
            return {"reconstruction_match": "exact"}
        items = value.get(evidence.format.items_key) if isinstance(value, dict) else value
        fingerprint = hashlib.sha256(serialize_sorted(items).encode()).hexdigest()
        is_same = fingerprint == evidence.fingerprint
        return {"reconstruction_match": "messages" if is_same else "different"}


def _find_omissions(marker: InclusionMarker, phrase: Phrase) -> list[Omission]:
    stored = marker.call.thread.messages.all()
    unsent = stored.filter(seq__in=marker.report.reasons.keys() - marker.report.verbatim)
    excerpts = {hit.seq: hit.excerpt for hit in find_hits(unsent, phrase, MAX_OMISSIONS)}
    messages = stored.filter(seq__in=excerpts).defer("text", "form")
    return [Omission(each, excerpts[each.seq], marker.get_mark(each)) for each in messages]


def _find_in_other_summaries(call: Attempt, phrase: Phrase) -> tuple[Summary, Excerpt] | None:
    """Return the newest unsent summary with the phrase, which a later rebuild would suggest."""
    summaries = call.thread.summaries.exclude(id=call.summary_id or 0).reverse()
    for summary in summaries[:MAX_SUMMARIES]:
        if excerpt := phrase.find(summary.text):
            return summary, excerpt
    return None
