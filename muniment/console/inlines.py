"""Confines a host's inlines and related-field widgets to the user's organizations."""

from functools import cache
from typing import TYPE_CHECKING, Any

from django.contrib.admin import AdminSite
from django.contrib.admin.options import InlineModelAdmin
from django.contrib.admin.widgets import ForeignKeyRawIdWidget
from django.core.exceptions import ValidationError
from django.db.models import Model, QuerySet
from django.http import HttpRequest

from muniment.console.permissions import exclude_other_organizations, has_permission
from muniment.models.grants import ConsolePermission
from muniment.ownership import get_concrete_model, is_muniment_model

if TYPE_CHECKING:
    _Inline = InlineModelAdmin[Any, Any]
else:
    _Inline = InlineModelAdmin


def filter_choices(request: HttpRequest, form_field: Any, permission: ConsolePermission) -> Any:
    """Drop other organizations' rows from the choices of a related field, and return the field."""
    if getattr(form_field, "queryset", None) is None:
        return form_field
    form_field.queryset = exclude_other_organizations(request, form_field.queryset, permission)
    widget = form_field.widget
    if type(widget) is ForeignKeyRawIdWidget:
        form_field.widget = _ScopedRawIdWidget(widget, form_field.queryset)
    return form_field


@cache
def build_scoped_inline(inline_class: type[Any]) -> type[Any]:
    """Return the subclass of a host's inline class that the console instantiates."""
    bases: tuple[type, ...] = (_ScopedChoices, inline_class)
    if is_muniment_model(inline_class.model):
        bases = (_ReadOnlyRows, inline_class, _ViewableByRole)
    return type(inline_class.__name__, bases, {"__module__": inline_class.__module__})


class _ScopedRawIdWidget(ForeignKeyRawIdWidget):
    """Labels only a permitted row. The stock widget labels any id that was typed into it."""

    def __init__(self, widget: ForeignKeyRawIdWidget, choices: QuerySet[Any]) -> None:
        super().__init__(widget.rel, widget.admin_site, widget.attrs, widget.db)
        self.permitted = choices

    def label_and_url_for_value(self, value: Any) -> tuple[str, str]:
        try:
            is_permitted = self.permitted.filter(**{str(self.rel.field_name): value}).exists()
        except ValidationError, ValueError:
            is_permitted = False
        return super().label_and_url_for_value(value) if is_permitted else ("", "")


class _ScopedChoices(_Inline):
    def formfield_for_dbfield(self, db_field: Any, request: HttpRequest, **kwargs: Any) -> Any:
        form_field = super().formfield_for_dbfield(db_field, request, **kwargs)
        return filter_choices(request, form_field, ConsolePermission.BROWSE)


class _ViewableByRole(_Inline):
    """Stands behind the host's class, which may override `has_view_permission`."""

    view_on_site = False

    @property
    def required_permission(self) -> ConsolePermission:
        """The permission that the model's own page requires."""
        model = get_concrete_model(self.model)
        if not self.admin_site.is_registered(model):
            is_conversation = model._meta.app_label == "lineage"
            return ConsolePermission.BROWSE if is_conversation else ConsolePermission.AUDIT
        model_admin = self.admin_site.get_model_admin(model)
        return getattr(model_admin, "required_permission", ConsolePermission.BROWSE)

    def has_view_permission(self, request: HttpRequest, obj: Model | None = None) -> bool:
        return has_permission(request, self.required_permission)


class _ReadOnlyRows(_Inline):
    """Stands before the host's class, so that nothing makes Muniment's rows editable."""

    required_permission: ConsolePermission

    def __init__(self, parent_model: type[Model], admin_site: AdminSite) -> None:
        super().__init__(parent_model, admin_site)
        if admin_site.is_registered(self.model):  # `show_change_link` needs a page to link to.
            model_admin = admin_site.get_model_admin(self.model)
            vars(self)["has_registered_model"] = getattr(model_admin, "has_detail_page", True)

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        rows = super().get_queryset(request)
        return exclude_other_organizations(request, rows, self.required_permission)

    def has_add_permission(self, request: HttpRequest, obj: Model | None = None) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Model | None = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Model | None = None) -> bool:
        return False
