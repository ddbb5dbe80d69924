"""The base of every console page: read-only, and confined to the user's organizations."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partialmethod, wraps
from typing import TYPE_CHECKING, Any

from django.contrib import admin
from django.contrib.admin.options import IS_POPUP_VAR
from django.contrib.admin.utils import unquote
from django.core import checks
from django.core.exceptions import BadRequest, PermissionDenied
from django.db.models import Model, QuerySet
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import SimpleTemplateResponse, TemplateResponse
from django.urls import URLPattern

from lineage.exceptions import Erased, Restricted, Unavailable
from muniment.console import purposes, row_forms
from muniment.console.actions import wrap_action
from muniment.console.changelist import TAB_PARAMETER, ScopedChangeList, Tab
from muniment.console.content import open_content
from muniment.console.filters import FilterForm, is_lookup_allowed
from muniment.console.inlines import build_scoped_inline, filter_choices
from muniment.console.permissions import get_organization_ids, has_permission
from muniment.console.rendering import UNKNOWN
from muniment.console.search_fields import find_search_sources, search_guarded_fields, wrap_search
from muniment.models.grants import ConsolePermission
from muniment.ownership import is_muniment_model

__all__ = ["ScopedAdmin", "open_content"]

View = Callable[..., HttpResponse]

if TYPE_CHECKING:
    _ModelAdmin = admin.ModelAdmin
else:

    class _ModelAdmin(admin.ModelAdmin):
        """Accepts the type argument that only the stubs of `ModelAdmin` declare."""

        def __class_getitem__(cls, model):
            return cls


_LIST_OPTIONS = ("list_display", "list_filter", "search_fields", "actions", "date_hierarchy")
_DETAIL_OPTIONS = ("inlines", "readonly_fields")
_REFUSALS = {
    Restricted: (403, "Restricted"),
    Erased: (410, "Being erased"),
    Unavailable: (503, "This cannot be shown now"),
}


class ScopedAdmin[Row: Model](_ModelAdmin[Row]):
    """A model admin whose every URL requires a login and `required_permission`.

    Its views may call `open_content`. Content that its options name is guarded in the same way.
    """

    required_permission = ConsolePermission.BROWSE
    organization_path = "organization"
    """The lookup from a row to its organization."""
    logs_changes = False
    """The admin's own log copies `str(row)` and outlives erasure: only for impersonal rows."""

    has_list_page = True
    has_detail_page = True
    page_template = ""
    """The template of a custom detail page, which `detail_view` renders."""
    tabs: Mapping[str, Tab] = {}
    filter_form: type[FilterForm] | None = None
    extra_parameters: tuple[str, ...] = ()
    """Query parameters of the list that the subclass reads itself."""

    change_list_template = "muniment/change_list.html"
    change_form_template = "muniment/change_form.html"
    empty_value_display = UNKNOWN
    show_full_result_count = False
    show_facets = admin.ShowFacets.NEVER

    def __init__(self, model: type[Row], admin_site: admin.AdminSite) -> None:
        """Wrap the methods in which a subclass may build a queryset without calling `super()`."""
        super().__init__(model, admin_site)
        vars(self)["get_search_results"] = wrap_search(self, self.get_search_results)
        get_queryset = self.get_queryset
        if not get_queryset.__module__.startswith(f"{__package__}."):
            vars(self)["get_queryset"] = lambda request: self.filter_by_organization(
                request, get_queryset(request)
            )

    def check(self, **kwargs: Any) -> list[checks.CheckMessage]:
        """Also refuse each option that this page would otherwise ignore."""
        reasons: dict[str, str] = {}
        if is_muniment_model(self.model):
            reasons["list_editable"] = "its rows are read-only"
        if not self.has_list_page:
            reasons |= dict.fromkeys(_LIST_OPTIONS, "it has no list")
        if not self.has_detail_page:
            reasons |= dict.fromkeys(_DETAIL_OPTIONS, "it has no page for a single row")
        for entry in self.list_filter:
            if (name := getattr(entry, "parameter_name", "")) in self.get_reserved_parameters():
                reasons["list_filter"] = f"the list itself reads the parameter_name {name!r}"
        return super().check(**kwargs) + [
            checks.Error(
                f"{type(self).__name__} cannot use '{name}': {reason}.",
                obj=type(self),
                id="muniment.E101",
            )
            for name, reason in reasons.items()
            if getattr(self, name) and getattr(self, name) != getattr(ScopedAdmin, name)
        ]

    # Rows and permissions

    def get_queryset(self, request: HttpRequest) -> QuerySet[Row]:
        return self.filter_by_organization(request, super().get_queryset(request))

    def filter_by_organization(self, request: HttpRequest, rows: QuerySet[Row]) -> QuerySet[Row]:
        organization_ids = get_organization_ids(request, self.required_permission)
        return rows.filter(**{f"{self.organization_path}__in": organization_ids})

    def find(self, request: HttpRequest, object_id: object) -> Row:
        """Return the row with this primary key. Raise Http404 if the user may not see it."""
        row = self.get_object(request, str(object_id))
        if row is None:
            raise Http404
        return row

    def has_module_permission(self, request: HttpRequest) -> bool:
        return has_permission(request, self.required_permission)

    def has_view_permission(self, request: HttpRequest, obj: Row | None = None) -> bool:
        return has_permission(request, self.required_permission)

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Row | None = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Row | None = None) -> bool:
        return False

    def formfield_for_foreignkey(self, db_field: Any, request: HttpRequest, **kwargs: Any) -> Any:
        form_field = super().formfield_for_foreignkey(db_field, request, **kwargs)
        return filter_choices(request, form_field, self.required_permission)

    def formfield_for_manytomany(self, db_field: Any, request: HttpRequest, **kwargs: Any) -> Any:
        form_field = super().formfield_for_manytomany(db_field, request, **kwargs)
        return filter_choices(request, form_field, self.required_permission)

    def get_view_on_site_url(self, obj: Row | None = None) -> str | None:
        """A row of Muniment's has no other page than this one, unless `view_on_site` names it."""
        if is_muniment_model(self.model) and not callable(self.view_on_site):
            return None
        return super().get_view_on_site_url(obj)

    def log_addition(self, *args: Any, **kwargs: Any) -> Any:
        return super().log_addition(*args, **kwargs) if self.logs_changes else None

    def log_change(self, *args: Any, **kwargs: Any) -> Any:
        return super().log_change(*args, **kwargs) if self.logs_changes else None

    def log_deletions(self, *args: Any, **kwargs: Any) -> Any:
        return super().log_deletions(*args, **kwargs) if self.logs_changes else None

    # The list

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        context = self.get_list_context(request) | (extra_context or {})
        return super().changelist_view(request, context)

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> Any:
        return ScopedChangeList

    def get_reserved_parameters(self) -> set[str]:
        """Return the query parameters that the list reads itself, and hides from `list_filter`."""
        return {
            *self.extra_parameters,
            *([TAB_PARAMETER] if self.tabs else []),
            *(self.filter_form.base_fields if self.filter_form else []),
        }

    def get_list_context(self, request: HttpRequest) -> dict[str, Any]:
        """Return extra variables for the list's template."""
        return {}

    def prepare_rows(self, request: HttpRequest, rows: list[Row]) -> None:
        """Load, in bulk, whatever the columns need for one page of `rows`."""

    def get_list_display(self, request: HttpRequest) -> Any:
        """Leave out `organization_slug` for a user who has only one organization."""
        has_several = len(get_organization_ids(request, self.required_permission)) > 1
        columns = super().get_list_display(request)
        return [name for name in columns if has_several or name != "organization_slug"]

    @admin.display(description="Organization")
    def organization_slug(self, row: Any) -> str:
        return str(row.organization.slug)

    def get_tab_name(self, request: HttpRequest) -> str | None:
        """Return the tab named by `?show=`, or else the first."""
        name = request.GET.get(TAB_PARAMETER, "")
        return name if name in self.tabs else next(iter(self.tabs), None)

    def get_ordering(self, request: HttpRequest) -> Any:
        name = self.get_tab_name(request)
        return (name and self.tabs[name].ordering) or super().get_ordering(request)

    def get_filter_form(self, request: HttpRequest) -> FilterForm | None:
        """Return the request's bound filter form, which is built once."""
        forms: dict[object, FilterForm] = vars(request).setdefault("_muniment_filter_forms", {})
        if self.filter_form and self not in forms:
            forms[self] = self.filter_form(request, self)
        return forms.get(self)

    def filter_rows(self, request: HttpRequest, queryset: QuerySet[Row]) -> QuerySet[Row]:
        """Apply the selected tab and the filter form to the list."""
        if name := self.get_tab_name(request):
            queryset = self.tabs[name].filter_queryset(queryset)
        if (form := self.get_filter_form(request)) is None:
            return queryset
        return form.filter_queryset(queryset) if form.is_valid() else queryset.none()

    def lookup_allowed(self, lookup: str, value: str, request: HttpRequest | None = None) -> bool:
        """Allow only the fields of `list_filter` and `date_hierarchy`, not every local column."""
        filters = self.get_list_filter(request) if request else self.list_filter
        return is_lookup_allowed(self.model, lookup, [*filters, self.date_hierarchy])

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet[Row], search_term: str
    ) -> tuple[QuerySet[Row], bool]:
        if search_term and find_search_sources(self.model, self.get_search_fields(request)):
            return search_guarded_fields(self, request, queryset, search_term), False
        return super().get_search_results(request, queryset, search_term)

    def get_actions(
        self, request: HttpRequest, action_location: Any = admin.ActionLocation.CHANGE_LIST
    ) -> dict[str, Any]:
        """Return only those in `actions`: a site-wide one knows nothing of roles or the log."""
        names = {getattr(action, "__name__", action) for action in self.actions or ()}
        return {
            name: replace(action, func=wrap_action(action.func))
            for name, action in super().get_actions(request, action_location).items()
            if name in names
        }

    # The page of one row

    def change_view(
        self, request: HttpRequest, object_id: str, form_url: str = "", extra_context: Any = None
    ) -> HttpResponse:
        if self._should_use_stock_form(request, object_id):
            return super().change_view(request, object_id, form_url, extra_context)
        row = self.find(request, unquote(str(object_id)))
        if row_forms.is_action_submission(request):
            return row_forms.run_row_action(self, request, row)
        form = row_forms.RowForm(self, request, row)
        if form.is_bound and not form.is_editable():
            raise PermissionDenied
        if form.is_valid():
            form.save()
            # The stock message would copy `str(row)`, a person's key, into a cookie.
            self.message_user(request, "Your changes are saved.")
            return HttpResponseRedirect(request.get_full_path())

        if form.is_bound or not self.page_template:
            context = {
                **self.admin_site.each_context(request),
                **form.build_context(),
                "title": str(row),
                "is_popup": IS_POPUP_VAR in request.GET,
                **(extra_context or {}),
            }
            return self.render_change_form(request, context, False, True, form_url, row)
        response = self.detail_view(request, row)
        if isinstance(response, TemplateResponse):
            context = form.build_context()
            row_forms.authorize_form_context(request, context)
            response.context_data = context | (response.context_data or {}) | (extra_context or {})
        return response

    def detail_view(self, request: HttpRequest, row: Row, /) -> HttpResponse:
        """Render `page_template`. `change_view` adds the read-only fields and inlines to it."""
        return self.render_page(request, self.page_template, title=str(row))

    def _should_use_stock_form(self, request: HttpRequest, object_id: str) -> bool:
        """Django's own view serves a host's model, unless it would refuse to save the inlines."""
        if is_muniment_model(self.model) or self.page_template:
            return False
        return not row_forms.is_inline_submission(request) or self.has_change_permission(
            request, self.get_object(request, unquote(object_id))
        )

    def get_fields(self, request: HttpRequest, obj: Row | None = None) -> Any:
        """A custom page shows the row itself, so by default only `readonly_fields` are added."""
        if obj is not None and self.page_template and not self.fields:
            return self.get_readonly_fields(request, obj)
        return super().get_fields(request, obj)

    def get_inline_instances(self, request: HttpRequest, obj: Row | None = None) -> list[Any]:
        if obj is None and is_muniment_model(self.model):
            return []  # The forms that add our rows show no inlines.
        inlines = []
        for inline_class in self.get_inlines(request, obj):
            inline = build_scoped_inline(inline_class)(self.model, self.admin_site)
            permissions = row_forms.get_inline_permissions(request, inline, obj)
            if not permissions["has_add_permission"]:
                inline.max_num = 0
            if any(permissions.values()):
                inlines.append(inline)
        return inlines

    def get_formset_kwargs(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        """Leave the inlines unbound when the POST is for another form on the page."""
        options = super().get_formset_kwargs(request, *args, **kwargs)
        if not row_forms.is_inline_submission(request):
            options |= {"data": None, "files": None}
        return options

    def get_inline_formsets(
        self, request: HttpRequest, formsets: Any, inline_instances: Any, obj: Any = None
    ) -> list[Any]:
        return [
            row_forms.build_inline_formset(self, request, inline, formset, obj)
            for inline, formset in zip(inline_instances, formsets, strict=True)
        ]

    def render_change_form(
        self, request: HttpRequest, context: Any, *args: Any, **kwargs: Any
    ) -> HttpResponse:
        row_forms.authorize_form_context(request, context)
        return super().render_change_form(request, context, *args, **kwargs)

    def _get_obj_does_not_exist_redirect(self, *args: Any) -> HttpResponse:
        # The stock response copies the id from the URL into a message cookie.
        raise Http404

    # URLs and rendering

    def get_urls(self) -> list[URLPattern]:
        urls = super().get_urls()
        return urls if self.has_detail_page else [url for url in urls if not str(url.pattern)]

    @property
    def urls(self) -> list[URLPattern]:
        return [
            URLPattern(url.pattern, self._wrap_view(url.callback), url.default_args, url.name)
            for url in self.get_urls()
        ]

    def render_page(
        self, request: HttpRequest, template: str, status: int = 200, /, **context: Any
    ) -> TemplateResponse:
        """Return `template` as a page of this admin site."""
        request.current_app = self.admin_site.name
        site_context = {**self.admin_site.each_context(request), "opts": self.opts}
        return TemplateResponse(request, template, site_context | context, status=status)

    def _wrap_view(self, view: View) -> View:
        @wraps(view)
        def guarded_view(request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
            if not self.has_view_permission(request):
                raise PermissionDenied
            if "%00" in request.get_full_path():
                raise BadRequest("The URL contains a NUL character.")
            try:
                response = purposes.store_posted_purpose(request) or view(request, *args, **kwargs)
                # A column or a filter may open content while the template is rendered.
                is_lazy = isinstance(response, SimpleTemplateResponse)
                return response.render() if is_lazy else response  # type: ignore[attr-defined]
            except purposes.PurposeRequired as required:
                context = purposes.build_prompt_context(request, required)
                template = "console/access/purpose.html"
                return self.render_page(request, template, title="Why do you need it?", **context)
            except (Restricted, Erased, Unavailable) as error:
                status, title = next(v for k, v in _REFUSALS.items() if isinstance(error, k))
                template = "console/access/refused.html"
                return self.render_page(request, template, status, title=title, error=error)

        return self.admin_site.admin_view(guarded_view)


def _has_role_permission(
    self: ScopedAdmin[Any], request: HttpRequest, permission: ConsolePermission
) -> bool:
    return has_permission(request, permission)


# `@admin.action(permissions=["hold"])` calls `has_hold_permission`.
for _permission in ConsolePermission:
    _method = partialmethod(_has_role_permission, permission=_permission)
    setattr(ScopedAdmin, f"has_{_permission.value}_permission", _method)
