"""The source of a host project with its own tests, which is written to disk and run."""

SETTINGS = """
import os
import dj_database_url

SECRET_KEY = "host"
DATABASES = {"default": {**dj_database_url.parse(os.environ["HOST_DATABASE_URL"]), "NAME": NAME}}
INSTALLED_APPS = [
    "django.contrib.auth", "django.contrib.contenttypes",
    "shop", "muniment", "archive", "lineage", "pgtrigger",
]
STORAGES = {
    "default": {"BACKEND": "django.core.files.storage.FileSystemStorage"},
    "staticfiles": {"BACKEND": "django.contrib.staticfiles.storage.StaticFilesStorage"},
    "muniment": {"BACKEND": "archive.stores.DiskStorage", "OPTIONS": {"location": "real-archive"}},
}
"""

MODELS = """
from django.db import models
from lineage.models import Attempt, Message, Thread
from lineage.triggers import append_only


class Ticket(models.Model):
    thread = models.ForeignKey(Thread, models.SET_NULL, null=True)


class Rating(models.Model):
    reply = models.ForeignKey(Message, models.CASCADE)


class Refund(models.Model):
    call = models.ForeignKey(Attempt, models.PROTECT)


class Ledger(models.Model):
    class Meta:
        triggers = append_only()
"""

TESTS = """
import asyncio
from django.db import IntegrityError, connection, transaction
from django.db.models import ProtectedError
from django.test import SimpleTestCase, TestCase, TransactionTestCase

import muniment
from lineage.models import Attempt, Message, Thread
from shop.models import Ledger, Rating, Refund, Ticket

REQUEST = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
RESPONSE = {"choices": [{"message": {"role": "assistant", "content": "Hello"}}]}


def record_call():
    with muniment.record(REQUEST, thread="t", subject="s") as call:
        call.settle(RESPONSE)
    return call


async def arecord_call():
    async with muniment.record(REQUEST, thread="t", subject="s") as call:
        call.settle(RESPONSE)


class StartsEmpty:
    def test_once(self):
        self.assertEqual(muniment.evidence(record_call().id).basis, "archived")
        self.assertEqual(Attempt.objects.count(), 1)

    test_again = test_once

    async def test_async(self):
        await arecord_call()
        self.assertEqual(await Attempt.objects.acount(), 1)

    def test_in_a_loop_of_its_own(self):
        asyncio.run(arecord_call())
        self.assertEqual(Attempt.objects.count(), 1)

    def test_host_rows_follow_their_own_on_delete(self):
        ticket = Ticket.objects.create(thread=muniment.thread("t", subject="s"))
        refund = Refund.objects.create(call_id=record_call().id)
        Rating.objects.create(reply=Message.objects.get(role="assistant"))
        with self.assertRaises(ProtectedError):
            ticket.thread.subject.delete()
        refund.delete()
        ticket.thread.subject.delete()
        self.assertEqual((Ticket.objects.get().thread, Rating.objects.count()), (None, 0))

    def test_bad_input_leaves_the_transaction_usable(self):
        record_call()
        with self.assertRaises(muniment.InvalidRequest):
            muniment.thread("t", subject="another")
        self.assertEqual(Thread.objects.count(), 1)

    def test_our_triggers_guard_a_host_model(self):
        Ledger.objects.create()
        with self.assertRaises(IntegrityError), transaction.atomic():
            connection.cursor().execute("TRUNCATE shop_ledger")


class RolledBack(StartsEmpty, TestCase):
    pass


class Flushed(StartsEmpty, TransactionTestCase):
    pass


class WithoutTheDatabase(SimpleTestCase):
    def test_the_database_stays_out_of_reach(self):
        with self.assertRaisesRegex((AssertionError, RuntimeError), "not allowed"):
            record_call()
"""
