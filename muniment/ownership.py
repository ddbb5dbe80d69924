"""Finds the organization, subject and thread that the rows of any model belong to."""

from collections import deque
from functools import cache
from typing import Any
from uuid import UUID

from django.db.models import Exists, Model, OuterRef, Q

from lineage.models import Organization, Subject, Thread

APP_LABELS = ("archive", "lineage", "muniment")


def get_concrete_model(model: type[Model]) -> type[Model]:
    return model._meta.concrete_model or model


def is_muniment_model(model: type[Model]) -> bool:
    """Return whether `model` is one of Muniment's, or a proxy of one."""
    return get_concrete_model(model)._meta.app_label in APP_LABELS


@cache
def get_organization_path(model: type[Model]) -> str | None:
    """Return the shortest lookup from `model` to its organization's id, or None if it has none."""
    queue = deque([(model, "")])
    visited = {model}
    while queue:
        current, prefix = queue.popleft()
        if issubclass(current, Organization):
            return f"{prefix}id"
        fields = current._meta.concrete_fields
        if is_muniment_model(current) and "organization_id" in {each.attname for each in fields}:
            return f"{prefix}organization_id"
        for field in sorted(fields, key=lambda each: each.null):
            related_model: Any = field.related_model
            if related_model and related_model not in visited:
                visited.add(related_model)
                queue.append((related_model, f"{prefix}{field.name}__"))
    return None


def get_organization_id(row: Model) -> UUID | None:
    path = get_organization_path(row._meta.model)
    value: Any = row if path else None
    for name in (path or "").split("__"):
        value = getattr(value, name, None)
    organization_id: UUID | None = value
    return organization_id


@cache
def get_owner_column(model: type[Model], owner_model: type[Subject | Thread]) -> str | None:
    """Return the column of `model` that holds the id of its subject or thread, if it has one."""
    if issubclass(model, owner_model):
        return "id"
    column = f"{owner_model._meta.model_name}_id"
    columns = {field.attname for field in model._meta.concrete_fields}
    return column if column in columns and is_muniment_model(model) else None


def get_owner_relation(model: type[Model]) -> Any:
    """Return the foreign key that ties a host's model to a subject or thread, or None."""
    if not is_muniment_model(model):
        for field in model._meta.concrete_fields:
            related = field.related_model
            if related and any(get_owner_column(related, owner) for owner in (Thread, Subject)):
                return field
    return None


def build_readable_condition(model: type[Model], restricted_in: list[UUID]) -> Q:
    """Match the rows of `model` whose subject and thread, where they exist, are readable.

    Restricted ones count as readable in the organizations `restricted_in`.
    """
    condition = Q()
    for owner_model in (Subject, Thread):
        if column := get_owner_column(model, owner_model):
            owner = owner_model.objects.filter(id=OuterRef(column))
            readable = Exists(owner.readable(restricted_in=restricted_in))
            condition &= Q(readable) | ~Q(Exists(owner))
    return condition
