from django.contrib.contenttypes.fields import GenericForeignKey
from django.contrib.contenttypes.models import ContentType
from django.db import models

from lineage.models import Attempt, Thread


class Note(models.Model):
    thread = models.ForeignKey(Thread, models.CASCADE, related_name="notes")
    call = models.ForeignKey(Attempt, models.SET_NULL, null=True, blank=True, related_name="+")
    topic = models.CharField()

    def __str__(self):
        return f"Note {self.pk}"

    def get_absolute_url(self):
        return self.thread.get_absolute_url()


class Tag(models.Model):
    content_type = models.ForeignKey(ContentType, models.DO_NOTHING, db_constraint=False)
    object_id = models.UUIDField()
    row = GenericForeignKey()
    name = models.CharField()

    def __str__(self):
        return self.name
