import json
from uuid import uuid4

from django.conf import settings
from django.http import JsonResponse, StreamingHttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

import muniment
from lineage.models import Thread
from tickets import assistant
from tickets.models import Ticket


def get_customer_key(request):
    """A real helpdesk would use `request.user.pk`."""
    return request.session.setdefault("customer", f"customer-{uuid4().hex}")


def get_customer_tickets(request):
    tickets = Ticket.objects.select_related("thread__subject", "thread__organization")
    threads = Thread.objects.readable().filter(subject__key=get_customer_key(request))
    return tickets.filter(thread__in=threads)


def home_view(request):
    if request.method == "POST" and request.POST.get("topic") in Ticket.Topic.values:
        return redirect(Ticket.open(get_customer_key(request), request.POST["topic"]))
    context = {
        "tickets": get_customer_tickets(request).order_by("-pk"),
        "topics": Ticket.Topic.choices,
    }
    return render(request, "tickets/home.html", context)


def chat_view(request, number):
    ticket = get_object_or_404(get_customer_tickets(request), pk=number)
    context = {"ticket": ticket, "stand_in": not settings.MODEL_URL}
    return render(request, "tickets/chat.html", context)


def transcript_view(request, number):
    ticket = get_object_or_404(get_customer_tickets(request), pk=number)
    return JsonResponse({"messages": _serialize_messages(muniment.history(**ticket.thread_keys))})


@require_POST
def send_view(request, number):
    ticket = get_object_or_404(get_customer_tickets(request), pk=number)
    text, key = request.POST.get("text", ""), request.POST.get("key")
    return _stream_turn(
        lambda: muniment.turn(text, idempotency_key=key, **assistant.build_turn_options(ticket))
    )


@require_POST
def regenerate_view(request, number):
    ticket = get_object_or_404(get_customer_tickets(request), pk=number)
    return _stream_turn(lambda: muniment.regenerate(**assistant.build_turn_options(ticket)))


def _stream_turn(make_turn):
    """Record the turn before the response begins, so that a refusal can have a status."""
    try:
        chunks = assistant.stream_reply(make_turn())
        next(chunks)
    except muniment.Duplicate:
        return JsonResponse({})
    except muniment.Conflict as conflict:
        notice = "Another tab is waiting for a reply. Send your message when that has come."
        refusal = {
            "notice": notice,
            "text": conflict.text,
            "messages": _serialize_messages(conflict.messages),
        }
        return JsonResponse(refusal, status=409)
    except muniment.Overflow as overflow:
        notice = "That is more than the assistant can take in just now. Shorten it, or try again."
        return JsonResponse({"notice": notice, "text": overflow.text}, status=413)
    except muniment.InvalidRequest as error:
        return JsonResponse({"notice": str(error)}, status=400)
    return StreamingHttpResponse(_serialize_chunks(chunks), content_type="application/x-ndjson")


def _serialize_chunks(chunks):
    try:
        for chunk in chunks:
            yield json.dumps({"chunk": chunk}) + "\n"
    except assistant.ModelFailed:
        yield json.dumps({"notice": "The assistant could not answer. Your message is saved."})


def _serialize_messages(messages):
    return [{"role": message.role, "text": message.text} for message in messages]
