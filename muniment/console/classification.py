"""Classifies the fields of Muniment's models as metadata or content.

Metadata is an allow-list, so a field that is added later is content until it is listed here.
Relations are metadata. The fields of a host's models are the host's to protect.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

from django.core.exceptions import FieldDoesNotExist, ImproperlyConfigured
from django.db.models import Field, Model

from muniment.models.grants import ConsolePermission
from muniment.ownership import APP_LABELS, get_concrete_model, is_muniment_model

_USAGE = "input_tokens output_tokens cache_read_tokens cache_write_tokens"
_KEYED = "key created_at held restricted erasing"
_CALL = f"""number created_at purpose api provider model fingerprint digest assembly_revision
    prompt_version context_window estimated_tokens status model_reported response_id latency_ms
    {_USAGE}"""
_PROTECTION = "owner placed_by placed_at released_by released_at"

_METADATA_FIELDS = {
    "lineage.Organization": "slug tier created_at",
    "lineage.Subject": _KEYED,
    "lineage.Thread": f"{_KEYED} active_at frozen_through version",
    "lineage.Message": "seq follows replaces backfilled role created_at api",
    "lineage.Snapshot": "runs",
    "lineage.Attempt": f"{_CALL} tier last_seq retrieved lease_until",
    "lineage.Amendment": f"created_at {_USAGE}",
    "lineage.Hiding": "seq revision attempt_number created_at",
    "lineage.Prompt": "name version created_at",
    "lineage.Summary": "runs created_at",
    "archive.Access": "at by action purpose subject_id thread_id call_id",
    "archive.RightsRequest": """kind subject_id thread_id ground received_on requested_by
        requested_at reapplied status due_on needs_second_person approved_by refusal refused_by
        closed_at counts providers waiting_for""",
    "archive.Reason": "kind by at",
    "archive.ApprovalRule": "second_person set_by set_at",
    "archive.Hold": _PROTECTION,
    "archive.Restriction": _PROTECTION,
    "archive.Receipt": """issued_at scope ground received_on requested_by approved_by counts
        providers exports store out_of_reach""",
    "archive.Schedule": "payload_days text_days stub_days signed_by signed_at",
    "archive.Stub": f"{_CALL} thread_id thread_key idle_since",
    "archive.Verification": "started_at finished_at leaves calls objects_read unlisted",
    "archive.Finding": "kind problem first count organization_id owner excusable",
    "archive.Disposal": "organization_id owner ground by at",
    "muniment.Grant": "created_at",
    "muniment.HoldRequest": "asked_by asked_at outcome decided_by decided_at",
    "muniment.Key": "name scopes start created_at created_by revoked_at revoked_by",
    "muniment.ReplayRun": """created_at by purpose selection provider model concurrency
        lease_until stopped_because""",
    "muniment.Replay": "state cause change tools_changed",
}
METADATA_FIELDS = {label: frozenset(names.split()) for label, names in _METADATA_FIELDS.items()}
_METADATA_ATTRIBUTES = ("get_absolute_url", "get_usage", "is_erasing", "is_held", "is_restricted")

# Nobody may see, search or sort by these, whatever their role.
SECRET_FIELDS = {"muniment.Key.hash", "archive.Salt.value"}

# The permission that reads a model's content, where it is not `read_content`.
_CONTENT_PERMISSIONS = {
    "archive.Hold": ConsolePermission.HOLD,
    "archive.Restriction": ConsolePermission.HOLD,
    "muniment.HoldRequest": ConsolePermission.HOLD,
    "archive.RightsRequest": ConsolePermission.ERASE,
    "archive.Reason": ConsolePermission.ERASE,
    "archive.Notice": ConsolePermission.ERASE,
    "muniment.Key": ConsolePermission.ADMINISTER,
}


@dataclass(frozen=True, slots=True)
class ContentSource:
    """The rows of `model` that hold content, reached from an admin's rows through `relation`."""

    model: type[Model]
    relation: str = ""
    is_secret: bool = False

    @classmethod
    def from_field(cls, field: Field[Any, Any], relation: str) -> Self:
        label = get_concrete_model(field.model)._meta.label
        return cls(field.model, relation, f"{label}.{field.name}" in SECRET_FIELDS)

    @property
    def permission(self) -> ConsolePermission:
        label = get_concrete_model(self.model)._meta.label
        return _CONTENT_PERMISSIONS.get(label, ConsolePermission.READ)


def reads_content[T: Callable[..., Any]](*paths: str) -> Callable[[T], T]:
    """Declare the content fields that a display callable or a list filter class reads.

    It is then treated like those fields: hidden without the role, and logged with it.
    """

    def set_content_paths(reader: T) -> T:
        reader.content_paths = paths  # type: ignore[attr-defined]
        return reader

    return set_content_paths


def is_content_field(field: Field[Any, Any]) -> bool:
    if field.is_relation or not is_muniment_model(field.model):
        return False
    metadata = METADATA_FIELDS.get(get_concrete_model(field.model)._meta.label, ())
    return not (field.name == "id" or field.name in metadata)


def resolve_path(model: type[Model], path: str) -> tuple[list[Any], str]:
    """Return the fields that `path` names, and the lookup, key or attribute that follows them."""
    fields: list[Any] = []
    current: Any = model
    for name in path.split("__"):
        try:
            if current is None:
                return fields, name
            fields.append(current._meta.pk if name == "pk" else current._meta.get_field(name))
        except FieldDoesNotExist:
            return fields, name
        current = fields[-1].related_model
    return fields, ""


def find_path_sources(model: type[Model], paths: Iterable[str]) -> set[ContentSource]:
    """Return the content that these lookups, or chains of attributes, reach from `model`."""
    return {source for path in paths for source in _iter_path_sources(model, path)}


def find_declared_sources(model: type[Model], reader: object) -> set[ContentSource]:
    """Return the content that `reader` declares through `reads_content`."""
    sources = set()
    for path in getattr(getattr(reader, "fget", reader), "content_paths", ()):
        if not (found := find_path_sources(model, [path])):
            raise ImproperlyConfigured(
                f"reads_content({path!r}) names no content field of {model._meta.label}."
            )
        sources |= found
    return sources


def find_display_sources(model_admin: Any, name: Any) -> set[ContentSource]:
    """Return the content behind an entry of `list_display` or `readonly_fields`."""
    model = model_admin.model
    if callable(name):
        return find_declared_sources(model, name)
    fields, remainder = resolve_path(model, name)
    is_field = bool(fields) and not remainder
    if not is_field and hasattr(model_admin, name):
        return find_declared_sources(model, getattr(model_admin, name))
    declared = set() if fields else find_declared_sources(model, getattr(model, name, None))
    return declared or find_path_sources(model, [name])


def _iter_path_sources(model: type[Model], path: str) -> Iterator[ContentSource]:
    fields, remainder = resolve_path(model, path)
    relations = [field for field in fields if field.is_relation]
    owner = relations[-1].related_model if relations else model
    relation = "__".join(field.name for field in relations)
    if len(fields) > len(relations):
        if is_content_field(fields[-1]):
            yield ContentSource.from_field(fields[-1], relation)
    elif _is_content_attribute(owner, remainder):
        yield ContentSource(owner, relation)


def _is_content_attribute(model: type[Model], name: str) -> bool:
    """Return whether `name` is a property or method of ours, which may read any field."""
    if name.startswith("get_") and name.endswith("_display"):
        return bool(find_path_sources(model, [name[len("get_") : -len("_display")]]))
    defining_class = next((cls for cls in model.__mro__ if name in vars(cls)), object)
    is_muniment_class = defining_class.__module__.partition(".")[0] in APP_LABELS
    return is_muniment_class and name not in _METADATA_ATTRIBUTES
