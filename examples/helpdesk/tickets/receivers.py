from django.dispatch import receiver

import muniment
from tickets.models import Ticket


@receiver(muniment.call_settled)
def flag_failed_call(thread_id, status, **kwargs):
    if status in ("error", "timeout"):
        Ticket.objects.filter(thread=thread_id).update(needs_agent=True)


@receiver(muniment.evidence_failed)
def flag_incomplete_evidence(thread_id, **kwargs):
    Ticket.objects.filter(thread=thread_id).update(needs_agent=True)
