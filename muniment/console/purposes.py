"""Prompts for a purpose, once per subject and login. The session holds only ids and codes."""

from uuid import UUID

from django import forms
from django.conf import settings
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect

from archive.models import Access

SEARCH_SCOPE_ID = UUID(int=0)
"""Takes the place of a subject's id for a search or list that spans many subjects."""

CHOICES = [choice for choice in Access.Purpose.choices if choice[0] != Access.Purpose.APPLICATION]

_SESSION_KEY = "muniment_purposes"
_MAX_PURPOSES_IN_COOKIE = 50  # A host's session may be a cookie, which holds 4 KB.


class PurposeForm(forms.Form):
    purpose = forms.ChoiceField(choices=CHOICES)
    about = forms.UUIDField(widget=forms.HiddenInput)
    resend = forms.BooleanField(required=False, widget=forms.HiddenInput)

    prefix = "why"


class PurposeRequired(Exception):
    """Interrupts a view. `ScopedAdmin` catches it and shows the prompt."""

    def __init__(self, scope_id: UUID, scope_name: str | None) -> None:
        self.scope_id = scope_id
        self.scope_name = scope_name


def require_purpose(request: HttpRequest, scope_id: UUID, scope_name: str | None = None) -> str:
    """Return the purpose given for `scope_id` in this session, or raise PurposeRequired."""
    purpose: str | None = dict(request.session.get(_SESSION_KEY, [])).get(scope_id.hex)
    if purpose is None:
        raise PurposeRequired(scope_id, scope_name)
    return purpose


def build_prompt_context(request: HttpRequest, required: PurposeRequired) -> dict[str, object]:
    """Return the prompt's context. An interrupted POST becomes hidden fields, and is not stored."""
    posted_fields = [
        (name, value)
        for name, values in request.POST.lists()
        for value in values
        if name != "csrfmiddlewaretoken" and not name.startswith(f"{PurposeForm.prefix}-")
    ]
    # A browser would replace NUL with another character, and so resend a different query.
    resend = request.method == "POST" and not any("\0" in value for _, value in posted_fields)
    form = PurposeForm(initial={"about": required.scope_id, "resend": resend})
    return {"form": form, "posted_fields": posted_fields, "scope_name": required.scope_name}


def store_posted_purpose(request: HttpRequest) -> HttpResponse | None:
    """Store a posted purpose. Return a redirect to the page, unless a POST is being resent."""
    if request.method != "POST" or f"{PurposeForm.prefix}-about" not in request.POST:
        return None
    form = PurposeForm(request.POST)
    if form.is_valid():
        entry = [form.cleaned_data["about"].hex, form.cleaned_data["purpose"]]
        entries = [*request.session.get(_SESSION_KEY, []), entry]
        if settings.SESSION_ENGINE.endswith(".signed_cookies"):
            entries = entries[-_MAX_PURPOSES_IN_COOKIE:]
        request.session[_SESSION_KEY] = entries
    if form.cleaned_data["resend"]:
        return None
    return HttpResponseRedirect(request.get_full_path())
