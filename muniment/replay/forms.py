"""The console's form for starting a replay. It exposes providers' names, never URLs or keys."""

from collections.abc import Collection
from datetime import date, datetime, time, timedelta
from typing import Any
from uuid import NAMESPACE_OID, UUID, uuid5

from django import forms
from django.contrib.auth.base_user import AbstractBaseUser
from django.contrib.auth.models import AnonymousUser
from django.utils import timezone

from archive.models import Access
from lineage.exceptions import InvalidRequest
from lineage.models import Organization, Prompt, Status
from muniment.models.replays import ReplayRun
from muniment.replay import planning, providers, runner
from muniment.replay.planning import CallSelection

PICK_CHOICES = {
    "sample": "At random",
    "fullest": "Fullest window",
    "all": "All that match",
}


class DateInput(forms.DateInput):
    input_type = "date"


class ReplayForm(forms.Form):
    """Sets `plan` when it is valid. The user confirms by posting the plan's text as `agreed`."""

    organization = forms.ModelChoiceField(Organization.objects.none(), empty_label=None)
    provider = forms.ChoiceField(
        choices=lambda: [(name, name) for name in providers.get_provider_names()]
    )
    model = forms.CharField(required=False, help_text="Leave it blank to keep each call's own.")
    prompt = forms.ModelChoiceField(
        Prompt.objects.none(), required=False, empty_label="Keep each call's own"
    )
    purpose = forms.ChoiceField(
        choices=[
            choice for choice in Access.Purpose.choices if choice[0] != Access.Purpose.APPLICATION
        ],
        initial=Access.Purpose.QUALITY,
        help_text="Logged with every call that is sent.",
    )

    since = forms.DateField(label="From", required=False, widget=DateInput)
    until = forms.DateField(label="To", required=False, widget=DateInput)
    from_model = forms.CharField(label="Model they went to", required=False)
    from_prompt = forms.CharField(label="Prompt version they had", required=False)
    status = forms.ChoiceField(choices=[("", "Any"), *Status.choices], required=False)
    pick = forms.ChoiceField(choices=PICK_CHOICES, initial="sample")
    count = forms.IntegerField(label="How many", min_value=1, max_value=10**6, initial=100)
    seed = forms.IntegerField(initial=0)

    call = forms.UUIDField(required=False, widget=forms.HiddenInput)
    as_of = forms.DateTimeField(initial=timezone.now, widget=forms.HiddenInput)

    def __init__(self, data: Any, organization_ids: Collection[UUID], **options: Any) -> None:
        super().__init__(data, **options)
        fields: Any = self.fields
        fields["organization"].queryset = Organization.objects.filter(id__in=organization_ids)
        fields["prompt"].queryset = Prompt.objects.filter(organization__in=organization_ids)

    def clean(self) -> None:
        if self.errors:
            return
        values = self.cleaned_data
        organization, prompt = values["organization"], values["prompt"]
        if prompt and prompt.organization_id != organization.id:
            raise forms.ValidationError("That prompt belongs to another organization.")
        try:
            provider = providers.get_provider(values["provider"])
            self.plan = planning.build_plan(
                organization, self._build_selection(), provider, values["model"], prompt
            )
        except InvalidRequest as error:
            raise forms.ValidationError(str(error)) from None

    def is_confirmed(self) -> bool:
        """Return whether the user agreed to this exact plan. A changed plan must be shown again."""
        return (
            self.is_valid()
            and self.plan.call_count > 0
            and self.data.get("agreed") == str(self.plan)
        )

    def start_run(self, user: AbstractBaseUser | AnonymousUser) -> ReplayRun:
        """Start the confirmed plan. Submitting one form twice, as by a double click, is one run."""
        ticket = uuid5(NAMESPACE_OID, f"{user.pk} {self.cleaned_data['as_of']} {self.plan}")
        return runner.start_run(
            self.plan, by=user, purpose=self.cleaned_data["purpose"], ticket=ticket
        )

    def _build_selection(self) -> CallSelection:
        values = self.cleaned_data
        if values["call"]:
            return CallSelection(call=values["call"])
        until = values["as_of"]
        if values["until"] and values["until"] < timezone.localdate(until):
            until = _get_start_of_day(values["until"] + timedelta(days=1))
        return CallSelection(
            since=values["since"] and _get_start_of_day(values["since"]),
            until=until,
            model=values["from_model"],
            prompt_version=values["from_prompt"],
            status=values["status"],
            fullest=values["count"] if values["pick"] == "fullest" else None,
            sample=values["count"] if values["pick"] == "sample" else None,
            seed=values["seed"],
        )


def _get_start_of_day(day: date) -> datetime:
    return timezone.make_aware(datetime.combine(day, time.min))
