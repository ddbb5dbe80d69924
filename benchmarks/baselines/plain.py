"""What a team would write with the Django ORM. Import it after `muniment.setup()`."""

import gzip
import json
import os
import uuid
from pathlib import Path

from django.db import connection, models, transaction

from benchmarks.harness.sandbox import Storage
from benchmarks.harness.workload import Turn


class Message(models.Model):
    thread = models.CharField(max_length=255, db_index=True)
    role = models.CharField(max_length=20)
    content = models.TextField()
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        app_label = "plain"

    def __str__(self) -> str:
        return f"{self.role} in {self.thread}"


class Call(models.Model):
    thread = models.CharField(max_length=255, db_index=True)
    model = models.CharField(max_length=255)
    payload = models.CharField(max_length=1000)
    status = models.CharField(max_length=20, default="sent")
    usage = models.JSONField(null=True)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        app_label = "plain"

    def __str__(self) -> str:
        return f"{self.model} in {self.thread}"


class Plain:
    def __init__(self, storage: Storage) -> None:
        self.directory = storage.directory
        with connection.schema_editor() as editor:
            editor.create_model(Message)
            editor.create_model(Call)

    def record_turn(self, turn: Turn) -> int:
        history = Message.objects.filter(thread=turn.thread).order_by("id")
        system, *_, question = turn.request["messages"]
        messages = [system, *history.values("role", "content"), question]
        payload = self.write_payload({**turn.request, "messages": messages})
        with transaction.atomic():
            Message.objects.create(thread=turn.thread, **question)
            call = Call.objects.create(
                thread=turn.thread, model=turn.request["model"], payload=str(payload)
            )
        with transaction.atomic():
            Call.objects.filter(pk=call.pk).update(status="ok", usage=turn.response["usage"])
            Message.objects.create(thread=turn.thread, role="assistant", content=turn.reply)
        return int(call.pk)

    def write_payload(self, request: object) -> Path:
        path = self.directory / f"{uuid.uuid4()}.json.gz"
        with path.open("wb") as file:
            file.write(gzip.compress(json.dumps(request).encode(), compresslevel=1))
            file.flush()
            os.fsync(file.fileno())
        return path

    def read_input(self, handle: int) -> list[str]:
        payload = Path(Call.objects.get(pk=handle).payload)
        request = json.loads(gzip.decompress(payload.read_bytes()))
        return [message["content"] for message in request["messages"]]
