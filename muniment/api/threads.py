"""Views that list threads, and read a thread's messages and calls."""

from uuid import UUID

from django.http import HttpRequest
from ninja import Query, Router

from archive.models import Access
from lineage.identifiers import validate_key
from lineage.models import Thread
from muniment.api import access
from muniment.api.auth import KeyAuth, get_caller
from muniment.api.pagination import paginate_queryset
from muniment.api.schemas import (
    CallPage,
    CallSchema,
    MessagePage,
    MessageSchema,
    PageParameters,
    ReadParameters,
    ThreadListParameters,
    ThreadPage,
    ThreadSchema,
)
from muniment.models.keys import Scope

router = Router(tags=["Threads"], auth=KeyAuth(Scope.READ))


@router.get("/threads", response=ThreadPage, operation_id="list_threads", summary="List Threads")
def list_threads(request: HttpRequest, query: Query[ThreadListParameters]) -> ThreadPage:
    """The newest first, without restricted ones."""
    caller = get_caller(request)
    queryset = Thread.objects.readable().top_level().filter(organization=caller.organization_id)
    if query.subject:
        queryset = queryset.filter(
            subject__organization=caller.organization_id,
            subject__key=validate_key(query.subject, "subject key"),
        )
    if query.key:
        queryset = queryset.filter(key=validate_key(query.key, "thread key"))
    threads, cursor = paginate_queryset(request, queryset.select_related("subject"), "-id", query)
    subject_id = threads[0].subject_id if threads and (query.subject or query.key) else None
    access.log_read(caller, query.purpose, subject_id=subject_id, action=Access.Action.SEARCH)
    return ThreadPage(items=[ThreadSchema.from_model(thread) for thread in threads], next=cursor)


@router.get(
    "/threads/{thread_id}", response=ThreadSchema, operation_id="get_thread", summary="Get Thread"
)
def get_thread(request: HttpRequest, thread_id: UUID, query: Query[ReadParameters]) -> ThreadSchema:
    thread = access.read_thread(get_caller(request), thread_id, query.purpose)
    return ThreadSchema.from_model(thread)


@router.get(
    "/threads/{thread_id}/messages",
    response=MessagePage,
    operation_id="list_messages",
    summary="List Messages",
)
def list_messages(
    request: HttpRequest, thread_id: UUID, query: Query[PageParameters]
) -> MessagePage:
    """Every message in the order it was stored, with edits, branches and hidden ones."""
    thread = access.read_thread(get_caller(request), thread_id, query.purpose)
    messages, cursor = paginate_queryset(request, thread.messages.all(), "seq", query)
    hidings = thread.hidings.filter(seq__in=[message.seq for message in messages])
    hidden_seqs = set(hidings.values_list("seq", flat=True))
    items = [
        MessageSchema.from_model(message, hidden=message.seq in hidden_seqs) for message in messages
    ]
    return MessagePage(items=items, next=cursor)


@router.get(
    "/threads/{thread_id}/calls", response=CallPage, operation_id="list_calls", summary="List Calls"
)
def list_calls(request: HttpRequest, thread_id: UUID, query: Query[PageParameters]) -> CallPage:
    thread = access.read_thread(get_caller(request), thread_id, query.purpose)
    queryset = thread.attempts.defer("envelope", "layout")
    attempts, cursor = paginate_queryset(request, queryset, "number", query)
    return CallPage(items=[CallSchema.from_model(attempt) for attempt in attempts], next=cursor)
