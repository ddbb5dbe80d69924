from uuid import uuid4

from django.db import models
from django.urls import reverse

import muniment
from lineage.models import Thread


class Ticket(models.Model):
    """The helpdesk's side of a conversation. The messages are Muniment's."""

    class Topic(models.TextChoices):
        DELIVERY = "delivery"
        REFUND = "refund"
        OTHER = "other", "Something else"

    # CASCADE: erasing the customer deletes the ticket, and the receipt counts it.
    thread = models.OneToOneField(Thread, models.CASCADE, related_name="ticket", editable=False)
    topic = models.CharField(choices=Topic)
    needs_agent = models.BooleanField(default=False)

    def __str__(self):
        return f"Ticket {self.pk}"

    def get_absolute_url(self):
        return reverse("chat", args=[self.pk])

    @classmethod
    def open(cls, customer, topic):
        thread = muniment.thread(f"ticket-{uuid4().hex[:12]}", subject=customer)
        return cls.objects.create(thread=thread, topic=topic)

    @property
    def thread_keys(self):
        """The arguments by which Muniment finds the conversation."""
        thread = self.thread
        return {
            "thread": thread.key,
            "subject": thread.subject.key,
            "org": thread.organization.slug,
        }
