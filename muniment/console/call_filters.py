"""The filter form of the call list, which bounds how many calls a query may examine."""

from contextlib import nullcontext
from datetime import datetime
from typing import Any

from django import forms
from django.contrib.postgres.expressions import ArraySubquery
from django.db.models import Func, Max, OuterRef, QuerySet, Subquery

from lineage.db.connections import disable_jit
from lineage.models import Attempt, Status
from muniment.console.filters import DateBoundField, FilterForm

MAX_EXAMINED_CALLS = 100_000
_UTILISATION_FIELDS = ("utilisation_from", "utilisation_to")
_UNINDEXED_FIELDS = ("model", "slower_than", *_UTILISATION_FIELDS)


class CallFilterForm(FilterForm):
    lookups = {
        "since": "created_at__gte",
        "until": "created_at__lt",
        "subject": "thread__subject",
        "slower_than": "latency_ms__gte",
        "utilisation_from": "utilisation__gte",
        "utilisation_to": "utilisation__lt",
    }

    status = forms.ChoiceField(choices=[("", "Any"), *Status.choices], required=False)
    model = forms.CharField(required=False)
    since = DateBoundField("From")
    until = DateBoundField("To", is_end=True)
    subject = forms.UUIDField(label="One subject", required=False, widget=forms.HiddenInput)
    thread = forms.UUIDField(label="One thread", required=False, widget=forms.HiddenInput)
    slower_than = forms.IntegerField(
        label="Latency in ms, from",
        min_value=0,
        max_value=2**53,
        required=False,
        widget=forms.HiddenInput,
    )
    utilisation_from = forms.FloatField(
        label="Percent of window, from", required=False, widget=forms.HiddenInput
    )
    utilisation_to = forms.FloatField(
        label="Percent of window, below", required=False, widget=forms.HiddenInput
    )

    def clean(self) -> None:
        """Convert the percentages in the URL to the fractions of `with_usage()`."""
        for name in _UTILISATION_FIELDS:
            if self.cleaned_data.get(name) is not None:
                self.cleaned_data[name] /= 100

    def fetch_rows(self, queryset: QuerySet[Any], start: int, stop: int) -> list[Any]:
        if not self.is_valid() or self.cleaned_data["thread"] or self.cleaned_data["subject"]:
            return list(queryset[start:stop])
        if any(self.cleaned_data[name] not in (None, "") for name in _UNINDEXED_FIELDS):
            self.horizon = self._find_horizon()
        candidates = queryset.filter(created_at__gte=self.horizon) if self.horizon else queryset
        # Calls are indexed by organization and time, so take each one's first and merge those.
        first_ids = candidates.filter(organization=OuterRef("id")).values("id")[:stop]
        ids = self.organizations.values(call=Func(ArraySubquery(first_ids), function="unnest"))
        # Amended usage is a subplan per call, whose estimated cost would trigger JIT compilation.
        reads_usage = any(self.cleaned_data[name] is not None for name in _UTILISATION_FIELDS)
        with disable_jit() if reads_usage else nullcontext():
            return list(queryset.filter(id__in=ids)[start:stop])

    def _find_horizon(self) -> datetime | None:
        """Return the earliest time that leaves no organization over `MAX_EXAMINED_CALLS` calls."""
        calls = Attempt.objects.filter(organization=OuterRef("id")).order_by("-created_at")
        for name in ("since", "until"):
            if self.cleaned_data[name]:
                calls = calls.filter(**{self.lookups[name]: self.cleaned_data[name]})
        edge = Subquery(calls.values("created_at")[MAX_EXAMINED_CALLS : MAX_EXAMINED_CALLS + 1])
        slug = self.cleaned_data["organization"]
        organizations = self.organizations.filter(slug=slug) if slug else self.organizations
        horizon: datetime | None = organizations.aggregate(horizon=Max(edge))["horizon"]
        return horizon
