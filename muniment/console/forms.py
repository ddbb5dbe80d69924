"""Form fields and form handling that several compliance pages share."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from typing import Any

from django import forms
from django.http import HttpRequest, QueryDict

from archive.targets import MAX_REASON_LENGTH
from lineage.exceptions import InvalidRequest


def get_post_data(request: HttpRequest, button: str | None = None) -> QueryDict | None:
    """Return the data of a POST, or None. With `button`, the POST's `do` field must equal it."""
    is_submitted = request.method == "POST" and button in (None, request.POST.get("do"))
    return request.POST if is_submitted else None


@contextmanager
def capture_form_errors(form: forms.BaseForm) -> Iterator[None]:
    """Suppress an `InvalidRequest`, and add its message to the errors of `form`."""
    try:
        yield
    except InvalidRequest as error:
        form.add_error(None, str(error))


def validate_year(value: date) -> None:
    """Refuse a year in which date arithmetic or a time zone conversion could overflow."""
    if not 1970 <= value.year < 9999:
        raise forms.ValidationError("Check the year.")


class DatePickerField(forms.DateField):
    widget = forms.DateInput({"type": "date"}, format="%Y-%m-%d")
    default_validators = [validate_year]


class ReasonField(forms.CharField):
    def __init__(self, **options: Any) -> None:
        options.setdefault("help_text", "It is kept with the subject's data, and erased with it.")
        widget = forms.Textarea({"rows": 3})
        super().__init__(max_length=MAX_REASON_LENGTH, widget=widget, **options)


class ReasonForm(forms.Form):
    reason = ReasonField()
