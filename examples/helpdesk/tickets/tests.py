# ruff: noqa: PT009

import json
from unittest import mock

import httpx2
from django.contrib.auth.models import User
from django.test import Client, TestCase, override_settings
from django.urls import reverse

import muniment
from tickets import assistant, stand_in
from tickets.models import Ticket


@override_settings(MODEL_URL="")
class HelpdeskTests(TestCase):
    def setUp(self):
        self.enterContext(mock.patch.object(stand_in, "SECONDS_PER_WORD", 0))
        assistant.get_client.cache_clear()
        self.client.post(reverse("home"), {"topic": "refund"})
        self.ticket = Ticket.objects.get()

    def post(self, view="send", **data):
        return self.client.post(reverse(view, args=[self.ticket.pk]), data)

    def send_message(self, view="send", **data):
        return [json.loads(line) for line in self.post(view, **data).streaming_content]

    def get_history(self):
        return [message.text for message in muniment.history(**self.ticket.thread_keys)]

    def test_the_reply_streams_and_its_input_can_be_proven(self):
        reply = "".join(event["chunk"] for event in self.send_message(text="I paid $82.40."))

        self.assertIn("stand-in, not a model", reply)
        self.assertEqual(self.get_history(), ["I paid $82.40.", reply])
        call = self.ticket.thread.attempts.get()
        self.assertEqual(call.prompt_version, "helpdesk@1")
        self.assertEqual(muniment.evidence(call.id).shown("82.40").verdict, "found")

    def test_the_second_tab_gets_its_text_back(self):
        first = self.post(text="First")
        second = self.post(text="Second")
        list(first.streaming_content)

        self.assertEqual((second.status_code, second.json()["text"]), (409, "Second"))
        self.assertNotIn("Second", self.get_history())

    def test_a_resent_form_makes_no_second_call(self):
        self.send_message(text="Hello", key="form-1")

        self.assertEqual(self.post(text="Hello", key="form-1").status_code, 200)
        self.assertEqual(self.ticket.thread.attempts.count(), 1)

    def test_a_long_conversation_is_summarized_and_a_huge_message_handed_back(self):
        with override_settings(MUNIMENT={"CONTEXT_WINDOWS": {"small": 500}}, MODEL="small"):
            for _ in range(4):
                self.send_message(text="Where is it? " * 30)
            refused = self.post(text="Why? " * 500)

        self.assertTrue(self.ticket.thread.summaries.exists())
        self.assertEqual((refused.status_code, refused.json()["text"]), (413, "Why? " * 500))

    def test_a_failed_call_asks_for_an_agent_and_can_be_answered_again(self):
        with mock.patch.object(
            stand_in, "handle_request", return_value=httpx2.Response(400, json={})
        ):
            (event,) = self.send_message(text="Hello")
        assistant.get_client.cache_clear()
        self.send_message("again")

        self.assertIn("could not answer", event["notice"])
        self.assertTrue(Ticket.objects.get().needs_agent)
        self.assertEqual(len(self.get_history()), 2)

    def test_a_ticket_is_only_its_customers(self):
        self.assertEqual(Client().get(self.ticket.get_absolute_url()).status_code, 404)

    def test_erasing_the_customer_deletes_the_ticket(self):
        self.send_message(text="Forget me")
        muniment.erase(self.ticket.thread_keys["subject"], reason="request", by="dpo")

        self.assertFalse(Ticket.objects.exists())

    def test_the_console_shows_the_ticket(self):
        self.client.force_login(User.objects.create_superuser("staff"))

        self.assertContains(self.client.get(reverse("admin:lineage_thread_changelist")), "Refund")
        self.assertContains(self.client.get(reverse("admin:tickets_ticket_changelist")), "Read it")
