"""Narrows lists: the base of the filter forms, and the scoping of `list_filter` entries."""

import json
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from django import forms
from django.contrib import admin
from django.contrib.admin.options import IncorrectLookupParameters
from django.db.models import JSONField, Model, QuerySet
from django.http import HttpRequest
from django.utils.dateparse import parse_date

from muniment.console.classification import find_path_sources, resolve_path
from muniment.console.permissions import exclude_other_organizations, get_organizations
from muniment.ownership import get_organization_path, is_muniment_model


class DateBoundField(forms.DateTimeField):
    """A time or a date. As the end of a range (`is_end`), a date includes its whole day."""

    def __init__(self, label: str, *, is_end: bool = False) -> None:
        super().__init__(label=label, required=False, widget=_DateOrTimeInput)
        self.is_end = is_end

    def to_python(self, value: Any) -> datetime | None:
        bound: datetime | None = super().to_python(value)
        if bound and not 1 < bound.year < 9999:
            raise forms.ValidationError(self.error_messages["invalid"])
        return bound + timedelta(days=1) if bound and self.is_end and _is_date(value) else bound


class _DateOrTimeInput(forms.TextInput):
    def get_context(self, name: str, value: Any, attrs: Any) -> dict[str, Any]:
        context = super().get_context(name, value, attrs)
        # A date picker would drop the time that a link from the dashboard gives.
        context["widget"]["type"] = "date" if not value or _is_date(value) else "text"
        return context


def _is_date(value: object) -> bool:
    try:
        return parse_date(str(value).strip()) is not None
    except ValueError:
        return False


class FilterForm(forms.Form):
    """The form above a list. Its field names are the list's query parameters."""

    lookups: dict[str, str] = {}
    """The lookup for each field's value, where it is not the field's name."""

    horizon: datetime | None = None
    """How far back `fetch_rows` looked, if it stopped short of the oldest row."""

    organization = forms.ChoiceField(required=False)

    def __init__(self, request: HttpRequest, model_admin: Any) -> None:
        super().__init__(request.GET)
        self.request = request
        self.lookups = {"organization": f"{model_admin.organization_path}__slug", **self.lookups}
        self.organizations = get_organizations(request, model_admin.required_permission)
        if "organization" in self.fields:
            slugs = list(self.organizations.values_list("slug", "slug"))
            del self.fields["organization"]  # To put it last.
            self.fields["organization"] = forms.ChoiceField(
                choices=[("", "All"), *slugs],
                required=False,
                widget=forms.Select if len(slugs) > 1 else forms.HiddenInput,
            )

    def filter_queryset(self, queryset: QuerySet[Any]) -> QuerySet[Any]:
        """Apply each field that has a value. Called only on a valid form."""
        conditions = {
            self.lookups.get(name, name): value
            for name, value in self.cleaned_data.items()
            if value not in (None, "")
        }
        return queryset.filter(**conditions)

    def fetch_rows(self, queryset: QuerySet[Any], start: int, stop: int) -> list[Any]:
        """Return `queryset[start:stop]`. A subclass may have a faster way to get it."""
        return list(queryset[start:stop])


class OrganizationFilter(admin.SimpleListFilter):
    """Filters by the slug of one of the user's organizations."""

    title = "organization"
    parameter_name = "org"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        self.path = model_admin.organization_path
        organizations = get_organizations(request, model_admin.required_permission)
        self.ids = dict(organizations.values_list("slug", "id"))
        return [(slug, slug) for slug in self.ids]

    def has_output(self) -> bool:
        return len(self.ids) > 1 or self.value() is not None

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        slug = self.value()
        if slug is None:
            return queryset
        if slug not in self.ids:
            return queryset.none()
        return queryset.filter(**{self.path: self.ids[slug]})


class ExactValueFilter(admin.FieldListFilter):
    """Takes a typed value. Listing a content field's values would be an unlogged read of all."""

    template = "muniment/partials.html#exact_value_filter"

    def expected_parameters(self) -> list[str | None]:
        return [self.field_path, f"{self.field_path}__isnull"]

    @property
    def is_json(self) -> bool:
        return isinstance(self.field, JSONField)

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any] | None:
        """Match no row for a value that the field cannot hold. Django would drop the filter."""
        try:
            if self.is_json and self.field_path in self.used_parameters:
                value = json.loads(request.GET[self.field_path])
                return queryset.filter(**{self.field_path: value})
            return super().queryset(request, queryset)
        except IncorrectLookupParameters, ValueError, RecursionError:
            return queryset.none()

    def get_facet_counts(self, pk_attname: str, filtered_qs: Any) -> dict[str, Any]:
        return {}

    def choices(self, changelist: Any) -> Iterator[Any]:
        yield {
            "value": changelist.params.get(self.field_path, ""),
            "carried": [item for item in changelist.params.items() if item[0] != self.field_path],
            "query_string": changelist.get_query_string({self.field_path: None}),
        }


def is_lookup_allowed(model: type[Model], lookup: str, filters: Iterable[Any]) -> bool:
    """Return whether `lookup` belongs to one of `filters`, or names no field at all."""
    field_names = [field.name for field in resolve_path(model, lookup)[0]]
    for entry in filters:
        path = entry[0] if isinstance(entry, tuple | list) else entry
        if getattr(path, "parameter_name", None) == lookup:
            return True
        if isinstance(path, str):
            fields, _ = resolve_path(model, path)
            names = [field.name for field in fields]
            key = [fields[-1].target_field.name] if fields[-1].is_relation else []
            if field_names in (names, names + key):
                return True
    return not field_names


def wrap_list_filter(entry: Any) -> Any:
    """Return the `list_filter` entry, with its choices confined to what the user may see."""
    if callable(entry):
        return entry
    path, factory = (
        entry if isinstance(entry, tuple | list) else (entry, admin.FieldListFilter.create)
    )
    return path, partial(_create_scoped_filter, factory)


def _create_scoped_filter(
    factory: Any,
    field: Any,
    request: HttpRequest,
    params: dict[str, Any],
    model: type[Model],
    model_admin: Any,
    field_path: str,
) -> Any:
    original_params = dict(params)
    spec = factory(field, request, params, model, model_admin, field_path=field_path)
    rows = model_admin.get_queryset(request)
    if isinstance(spec, admin.AllValuesFieldListFilter):
        if find_path_sources(model, [field_path]):
            return ExactValueFilter(field, request, original_params, model, model_admin, field_path)
        if field_path in model_admin.get_reserved_parameters() and request.GET.get(field_path):
            vars(spec)["lookup_val"] = [request.GET[field_path]]  # The filter form applies it.
        # Across a relation, Django lists the values of the whole related table.
        spec.lookup_choices = (
            rows.order_by(field_path).values_list(field_path, flat=True).distinct()
        )
    elif isinstance(spec, admin.RelatedFieldListFilter):
        related = field.related_model._default_manager.all()
        if get_organization_path(field.related_model):
            related = exclude_other_organizations(request, related, model_admin.required_permission)
        elif is_muniment_model(field.model):  # Users, whom only our rows tie to an organization.
            related = related.filter(pk__in=rows.order_by().values(field_path))
        permitted = set(related.values_list(field.target_field.attname, flat=True))
        spec.lookup_choices = [choice for choice in spec.lookup_choices if choice[0] in permitted]
        if spec.used_parameters:  # Django does not apply a filter that has only one choice.
            vars(spec)["has_output"] = lambda: True
    return spec
