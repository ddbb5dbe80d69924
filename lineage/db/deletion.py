"""ORM deletion on top of SQL cascades. Only this module uses Django's private deletion APIs."""

from collections.abc import Iterator, Sequence
from typing import Any

from django.db import DEFAULT_DB_ALIAS
from django.db.models import DO_NOTHING, Model, QuerySet
from django.db.models.deletion import Collector, get_candidate_relations_to_delete


def iter_referencing_fields(model: type[Model]) -> Iterator[Any]:
    """Yield each foreign key, of any app, that points at `model`, including hidden relations."""
    for relation in get_candidate_relations_to_delete(model._meta):
        yield relation.remote_field


def cascade_in_sql(collector: Collector, field: Any, rows: QuerySet[Any], using: str) -> None:
    """Leave `rows` to PostgreSQL's cascade, but apply the `on_delete` of rows that point at them.

    This is the `on_delete` handler of `OwnerForeignKey`.
    """
    for foreign_key in iter_referencing_fields(rows.model):
        on_delete = foreign_key.remote_field.on_delete
        if on_delete is DO_NOTHING:
            continue
        manager = foreign_key.model._base_manager
        dependents = manager.using(using).filter(**{f"{foreign_key.name}__in": rows})
        cascades_further = on_delete is cascade_in_sql and foreign_key.model is not rows.model
        if cascades_further or dependents.exists():
            on_delete(collector, foreign_key, dependents, using)


# Without this attribute, Django loads all of `rows` before it calls the handler.
setattr(cascade_in_sql, "lazy_sub_objs", True)  # noqa: B010


def delete_instances(instances: Sequence[Model], *, origin: object) -> dict[str, int]:
    """Delete instances of one model through the ORM, and return the row counts by model label.

    Deletion signals receive `origin`. Rows that PostgreSQL's cascade deletes are not counted.
    """
    collector = Collector(using=DEFAULT_DB_ALIAS, origin=origin)  # type: ignore[arg-type]
    collector.collect(instances, collect_related=_has_orm_dependents(type(instances[0])))
    return collector.delete()[1]


def _has_orm_dependents(model: type[Model]) -> bool:
    """Return whether any direct or indirect dependent of `model` has a Python `on_delete`."""
    for foreign_key in iter_referencing_fields(model):
        on_delete = foreign_key.remote_field.on_delete
        if on_delete is cascade_in_sql:
            if foreign_key.model is not model and _has_orm_dependents(foreign_key.model):
                return True
        elif on_delete is not DO_NOTHING:
            return True
    return False
