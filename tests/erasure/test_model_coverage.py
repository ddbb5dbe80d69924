"""A new model must cascade from its subject, or be listed here after a review of its columns."""

from django.apps import apps

from archive.deletion import MUNIMENT_APP_LABELS
from lineage.fields import CascadeConstraint
from lineage.models import Subject

FREE_OF_PERSONAL_DATA = {
    "lineage.Organization": "the tenant",
    "lineage.Prompt": "the organization's own text",
    "lineage.ErasedKey": "keyed hashes",
    "archive.Access": "opaque ids, codes and staff names",
    "archive.ApprovalRule": "a switch and a staff name",
    "archive.Checkpoint": "the tree's size and root",
    "archive.ChoreRun": "counts, and causes that quote no data",
    "archive.Disposal": "opaque ids and leaf numbers",
    "archive.ErasedThread": "opaque ids and keyed hashes",
    "archive.Finding": "opaque ids and codes",
    "archive.Leaf": "opaque ids, and hashes whose salts are erased",
    "archive.Notice": "an erased key, but only until its signal is sent, before the receipt",
    "archive.Receipt": "counts, codes and staff names",
    "archive.RightsRequest": "opaque ids, keyed hashes, codes and staff names",
    "archive.Schedule": "periods and a staff name",
    "archive.Sweep": "opaque ids",
    "archive.Verification": "counts",
    "muniment.Grant": "staff roles",
    "muniment.IdempotentWrite": "keyed hashes and an opaque id",
    "muniment.ReplayRun": "a model, a date range and a staff name",
    "muniment.Key": "an application's credential",
}


def is_deleted_with_subject(model):
    owners = [
        model._meta.get_field(constraint.field).related_model
        for constraint in model._meta.constraints
        if isinstance(constraint, CascadeConstraint)
    ]
    return model is Subject or any(is_deleted_with_subject(o) for o in owners if o is not model)


def test_each_model_is_erased_or_declared_free_of_personal_data():
    surviving = {
        model._meta.label
        for model in apps.get_models(include_auto_created=True)
        if model._meta.app_label in MUNIMENT_APP_LABELS
        and model._meta.managed
        and not model._meta.proxy
        and not is_deleted_with_subject(model)
    }
    assert surviving == set(FREE_OF_PERSONAL_DATA)
