"""Applies roles, purposes and the access log to the content that admin options reach."""

from collections.abc import Callable, Collection, Iterable
from datetime import date, datetime
from typing import Any

from django.contrib.admin.utils import (
    display_for_field,
    display_for_value,
    label_for_field,
    lookup_field,
)
from django.db.models import DateField, Exists, Model, OuterRef, Q, QuerySet, UUIDField, Value
from django.http import HttpRequest
from django.template.defaultfilters import linebreaksbr
from django.utils.formats import date_format
from django.utils.html import conditional_escape, format_html
from django.utils.safestring import mark_safe

from archive.access_log import AccessTarget, log_bulk_access
from archive.models import Access
from lineage.models import Subject, Thread
from muniment.console.classification import ContentSource, find_display_sources, resolve_path
from muniment.console.content import require_row_purpose
from muniment.console.permissions import exclude_other_organizations, get_organization_ids
from muniment.console.purposes import SEARCH_SCOPE_ID, require_purpose
from muniment.console.rendering import escape_control_characters, format_time
from muniment.models.grants import ConsolePermission
from muniment.ownership import (
    build_readable_condition,
    get_organization_path,
    get_owner_column,
    is_muniment_model,
)


class FieldGuard:
    """Replaces the content fields of one list or form with callables that hide their values.

    A value is shown only for a row that `authorize` has found readable, and logged. Dates of
    Muniment's models are replaced too, to be formatted as on the console's other pages.
    """

    def __init__(self, request: HttpRequest, model_admin: Any, *, is_list: bool = False) -> None:
        self.is_list = is_list
        self.request = request
        self.model_admin = model_admin
        self._wrapped: dict[Any, Any] = {}
        self._readable_pks: dict[frozenset[ContentSource], set[Any]] = {}

    def wrap(self, names: Iterable[Any]) -> list[Any]:
        """Return `names`, which may be nested as in a fieldset, with content fields replaced."""
        return [
            self.wrap(name) if isinstance(name, list | tuple) else self._wrap_field(name)
            for name in names
        ]

    def authorize(self, rows: Iterable[Model]) -> None:
        """Find the readable ones among `rows`, require a purpose for them and log them."""
        if not self._readable_pks:
            return
        model = self.model_admin.model
        shown = model._base_manager.filter(pk__in=[row.pk for row in rows])
        readable_pks, targets = {}, set[AccessTarget]()
        for sources in self._readable_pks:
            pks = set(filter_readable(self.request, shown, sources).values_list("pk", flat=True))
            readable_pks[sources] = pks
            targets |= _find_targets(model, pks, sources)
        _log_targets(self.request, Access.Action.READ, targets, is_list=self.is_list)
        self._readable_pks = readable_pks

    def _wrap_field(self, name: Any) -> Any:
        if name not in self._wrapped:
            sources = frozenset(find_display_sources(self.model_admin, name))
            is_replaced = sources or _is_muniment_date(self._find_field(name))
            self._wrapped[name] = self._build_display(name, sources) if is_replaced else name
        return self._wrapped[name]

    def _find_field(self, name: Any) -> Any:
        """Return the model field that `name` is the path of, or None."""
        fields, remainder = (
            ([], "") if callable(name) else resolve_path(self.model_admin.model, name)
        )
        return fields[-1] if fields and not remainder else None

    def _build_display(self, name: Any, sources: frozenset[ContentSource]) -> Callable[..., str]:
        if sources:
            self._readable_pks.setdefault(sources, set())
        model_admin, field = self.model_admin, self._find_field(name)
        label, attribute = label_for_field(name, model_admin.model, model_admin, return_attr=True)
        options = getattr(attribute, "fget", attribute)
        empty_value = getattr(options, "empty_value_display", model_admin.get_empty_value_display())

        def render_field(row: Model) -> str:
            if row._state.adding:
                return str(empty_value)
            if sources and row.pk not in self._readable_pks[sources]:
                return format_html('<span class="m-quiet">{}</span>', "Hidden")
            value = lookup_field(name, row, model_admin)[2]
            if isinstance(value, datetime):
                return format_time(value)
            if isinstance(value, date):
                return date_format(value, "j M Y")
            if field is None:
                text = display_for_value(value, empty_value, getattr(options, "boolean", False))
            else:
                text = display_for_field(value, field, empty_value)
            if not self.is_list and not hasattr(text, "__html__"):
                text = linebreaksbr(text)
            return mark_safe(escape_control_characters(conditional_escape(text)))

        render_field.__name__ = name if isinstance(name, str) else name.__name__
        vars(render_field).update(
            short_description=label,
            admin_order_field=name if field else getattr(options, "admin_order_field", None),
            content_paths=getattr(options, "content_paths", ()),
        )
        return render_field


def _is_muniment_date(field: Any) -> bool:
    return isinstance(field, DateField) and is_muniment_model(field.model)


def filter_readable(
    request: HttpRequest, rows: QuerySet[Any], sources: Iterable[ContentSource]
) -> QuerySet[Any]:
    """Keep the rows from which `sources` reach only content that the user may read.

    One unreadable related row drops the row, so no filter on the result can depend on it.
    """
    restricted_in = get_organization_ids(request, ConsolePermission.READ_RESTRICTED)
    for source in sources:
        path = get_organization_path(source.model)
        if path is None or source.is_secret:
            return rows.none()
        readable = Q(**{f"{path}__in": get_organization_ids(request, source.permission)})
        readable &= build_readable_condition(source.model, restricted_in)
        if source.relation:
            unreadable = {f"{source.relation}__in": source.model._base_manager.filter(~readable)}
            reaching = rows.model._base_manager.filter(pk=OuterRef("pk"), **unreadable)
            rows = exclude_other_organizations(request, rows, source.permission)
            rows = rows.filter(~Exists(reaching))
        else:
            rows = rows.filter(readable)
    return rows


def authorize_query(request: HttpRequest, sources: Iterable[ContentSource]) -> None:
    """Require a purpose before a query on `sources` runs, unless it can match nothing."""
    if _get_searched_organizations(request, sources):
        require_purpose(request, SEARCH_SCOPE_ID)


def log_query(
    request: HttpRequest, listed: QuerySet[Any], sources: Collection[ContentSource]
) -> None:
    """Log a query on `sources` in each organization searched, and for each `listed` row."""
    targets = _get_searched_organizations(request, sources)
    targets |= _find_readable_targets(request, listed, sources)
    _log_targets(request, Access.Action.SEARCH, targets, is_list=True)


def log_readable_rows(
    request: HttpRequest, action: str, rows: QuerySet[Any], sources: Collection[ContentSource]
) -> None:
    """Log the owners of the content that `sources` reach from the readable ones among `rows`."""
    _log_targets(request, action, _find_readable_targets(request, rows, sources), is_list=True)


def _get_searched_organizations(
    request: HttpRequest, sources: Iterable[ContentSource]
) -> set[AccessTarget]:
    return {
        AccessTarget(organization_id)
        for source in sources
        if not source.is_secret
        for organization_id in get_organization_ids(request, source.permission)
    }


def _find_readable_targets(
    request: HttpRequest, rows: QuerySet[Any], sources: Collection[ContentSource]
) -> set[AccessTarget]:
    pks = list(filter_readable(request, rows, sources).values_list("pk", flat=True))
    return _find_targets(rows.model, pks, sources)


def _find_targets(
    model: type[Model], pks: Collection[Any], sources: Iterable[ContentSource]
) -> set[AccessTarget]:
    """Return the owners of the content that `sources` reach from these rows of `model`."""
    found: set[tuple[Any, Any, Any]] = set()
    for source in sources if pks else ():
        reached = model._base_manager.filter(pk__in=pks).values(source.relation or "pk")
        columns: list[Any] = [get_organization_path(source.model)]
        columns += [
            get_owner_column(source.model, owner_model) or Value(None, UUIDField())
            for owner_model in (Subject, Thread)
        ]
        holders = source.model._base_manager.filter(pk__in=reached).order_by()
        found.update(holders.values_list(*columns).distinct())
    thread_ids = [thread_id for _, subject_id, thread_id in found if thread_id and not subject_id]
    subject_ids = dict(Thread.objects.filter(id__in=thread_ids).values_list("id", "subject"))
    return {
        AccessTarget(organization_id, subject_id or subject_ids.get(thread_id), thread_id)
        for organization_id, subject_id, thread_id in found
    }


def _log_targets(
    request: HttpRequest, action: str, targets: set[AccessTarget], *, is_list: bool
) -> None:
    """Log `targets`, with the purpose given for their one subject, or else for searches."""
    if not targets:
        return
    row: Subject | Thread | None = None
    if not is_list and len({each.subject_id or each.thread_id for each in targets}) == 1:
        target = next(iter(targets))
        owner_model = Subject if target.subject_id else Thread
        row = owner_model.objects.filter(Q(id=target.subject_id or target.thread_id)).first()
    purpose = (
        require_row_purpose(request, row) if row else require_purpose(request, SEARCH_SCOPE_ID)
    )
    log_bulk_access(action, targets, by=request.user, purpose=purpose)
