"""The search page. What is typed travels only in POST bodies, and is never stored."""

from datetime import timedelta
from typing import Any

from django import forms
from django.db.models import Q
from django.http import Http404, HttpRequest
from django.utils import timezone

from archive.models import Access
from archive.search.phrases import Phrase, fold_text
from lineage.models import Message, Subject, Thread
from muniment.console import content
from muniment.console.filters import DateBoundField
from muniment.console.identifier_search import find_by_identifier
from muniment.console.message_scan import Hit, ScanCursor, scan_threads
from muniment.console.permissions import get_organization_ids, has_permission
from muniment.models.grants import ConsolePermission

MAX_PHRASE_LENGTH = 500
DEFAULT_PERIOD = timedelta(days=30)


class PhraseField(forms.CharField):
    def __init__(self, label: str) -> None:
        widget = forms.TextInput({"type": "search", "autocomplete": "off"})
        super().__init__(label=label, max_length=MAX_PHRASE_LENGTH, widget=widget)
        self.validators.pop()  # Messages may hold NUL, so a phrase may too.

    def to_python(self, value: Any) -> str:
        text = super().to_python(value) or ""
        return text if fold_text(text) else ""


class SearchForm(forms.Form):
    q = PhraseField("Key, label, id or phrase")
    since = DateBoundField("From")
    until = DateBoundField("To", is_end=True)
    subject = forms.UUIDField(required=False, widget=forms.HiddenInput)
    thread = forms.UUIDField(required=False, widget=forms.HiddenInput)


class ProgressForm(forms.Form):
    """The cursor of the last pass, and the number of messages scanned so far."""

    at_thread = forms.UUIDField()
    at_seq = forms.IntegerField(min_value=0, max_value=2**31 - 1)
    covered = forms.IntegerField(min_value=0)


def build_search_context(request: HttpRequest) -> dict[str, Any]:
    """Search by identifier and then, if nothing matches or the form asks for it, by phrase."""
    is_post = request.method == "POST"
    form = SearchForm(request.POST if is_post else None, initial=request.GET.dict())
    scope = _get_scope(request, request.POST if is_post else request.GET)
    can_read = has_permission(request, ConsolePermission.READ)
    context: dict[str, Any] = {
        "form": form,
        "scope": scope,
        "scope_name": scope and scope._meta.verbose_name,
        "can_read": can_read,
    }
    if not form.is_valid():
        form.fields["q"].widget.attrs["autofocus"] = True
        return context

    query = form.cleaned_data
    if not scope and "messages" not in request.POST:
        context["matches"] = find_by_identifier(request, query["q"])
        if context["matches"] or not can_read:
            return context
    if not (scope or query["since"] or query["until"]):
        since = timezone.localdate() - DEFAULT_PERIOD
        context["form"] = form = SearchForm({"q": query["q"], "since": since.isoformat()})
        form.full_clean()
    return context | _search_messages(request, form.cleaned_data, scope)


def _get_scope(request: HttpRequest, parameters: Any) -> Subject | Thread | None:
    organization_ids = get_organization_ids(request, ConsolePermission.BROWSE)
    for name, model in (("thread", Thread), ("subject", Subject)):
        if parameters.get(name):
            try:
                return model.objects.get(id=parameters[name], organization__in=organization_ids)
            except model.DoesNotExist, forms.ValidationError:
                raise Http404 from None
    return None


def _search_messages(
    request: HttpRequest, query: dict[str, Any], scope: Subject | Thread | None
) -> dict[str, Any]:
    threads = content.get_readable_threads(request)
    if scope is None:
        purpose = content.authorize_search(request)
        threads = threads.top_level()
    else:
        purpose = content.open_content(request, scope, Access.Action.SEARCH)
        if isinstance(scope, Thread):
            threads = threads.filter(id=scope.id)
        else:
            threads = threads.top_level().filter(subject=scope)

    progress = ProgressForm(request.POST)
    cursor, previous_count = None, 0
    if progress.is_valid():
        cursor = ScanCursor(progress.cleaned_data["at_thread"], progress.cleaned_data["at_seq"])
        previous_count = progress.cleaned_data["covered"]
    scan = scan_threads(Phrase(query["q"]), threads, query["since"], query["until"], cursor)
    messages = _load_messages(scan.hits)
    quoted_threads = {message.thread for message in messages.values()}
    content.log_search(request, quoted_threads, purpose, is_global=scope is None)

    scanned_count = previous_count + scan.message_count
    next_progress = None
    if next_cursor := scan.next_cursor:
        position = {"at_thread": next_cursor.thread_id, "at_seq": next_cursor.seq}
        next_progress = ProgressForm(initial={**position, "covered": scanned_count})
    return {
        "scan": scan,
        "is_continued": bool(previous_count),
        "scanned_count": scanned_count,
        "progress": next_progress,
        "hits": [(message, hit.excerpt) for hit, message in messages.items()],
    }


def _load_messages(hits: list[Hit]) -> dict[Hit, Message]:
    """Return the message of each hit, without its text, unless it has been deleted since."""
    condition = Q(pk__in=[])
    for hit in hits:
        condition |= Q(thread=hit.thread_id, seq=hit.seq)
    rows = Message.objects.filter(condition).select_related("thread__subject").defer("text", "form")
    by_key = {(message.thread_id, message.seq): message for message in rows}
    return {hit: row for hit in hits if (row := by_key.get((hit.thread_id, hit.seq)))}
