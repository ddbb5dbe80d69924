"""The admin form of a read-only row: its read-only fields, its inlines and its actions."""

from typing import Any

from django.contrib.admin import ActionLocation, helpers
from django.contrib.admin.utils import flatten_fieldsets
from django.db import router, transaction
from django.db.models import Model
from django.forms import all_valid, modelform_factory
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect

from muniment.console.field_guards import FieldGuard

_LOCATION = ActionLocation.CHANGE_FORM
_SAVE_BUTTONS = ("_save", "_continue", "_addanother")


def is_inline_submission(request: HttpRequest) -> bool:
    return any(name.endswith("-TOTAL_FORMS") for name in request.POST)


def is_action_submission(request: HttpRequest) -> bool:
    is_saving = any(name in request.POST for name in _SAVE_BUTTONS)
    return f"{_LOCATION.value}-action" in request.POST and not is_saving


def run_row_action(model_admin: Any, request: HttpRequest, row: Model) -> HttpResponse:
    rows = model_admin.get_queryset(request).filter(pk=row.pk)
    response = model_admin.response_action(request, rows, action_location=_LOCATION)
    return response or HttpResponseRedirect(request.get_full_path())


class RowForm:
    """Saves inlines under their own permissions. Django's form needs the parent to be editable."""

    def __init__(self, model_admin: Any, request: HttpRequest, row: Model) -> None:
        self.model_admin = model_admin
        self.request = request
        self.row = row
        self.is_bound = is_inline_submission(request)
        form_class = modelform_factory(type(row), fields=[])
        self.form = form_class(request.POST if self.is_bound else None, instance=row)
        # Private, but only this skips the validation of rows that the user cannot change.
        self.formsets, self.inlines = model_admin._create_formsets(request, row, change=True)

    def is_editable(self) -> bool:
        return any(
            permitted
            for inline in self.inlines
            for action, permitted in get_inline_permissions(self.request, inline, self.row).items()
            if action != "has_view_permission"
        )

    def is_valid(self) -> bool:
        return self.is_bound and all_valid(self.formsets) and self.form.is_valid()

    def save(self) -> None:
        """Save the inlines. The row itself is never written."""
        model_admin, request = self.model_admin, self.request
        with transaction.atomic(using=router.db_for_write(type(self.row))):
            self.form.save(commit=False)
            model_admin.save_related(request, self.form, self.formsets, change=True)
            message = model_admin.construct_change_message(request, self.form, self.formsets)
            model_admin.log_change(request, self.row, message)

    def build_context(self) -> dict[str, Any]:
        """Return the variables of Django's change form template."""
        model_admin, request, row = self.model_admin, self.request, self.row
        fieldsets = [each for each in model_admin.get_fieldsets(request, row) if each[1]["fields"]]
        admin_form = helpers.AdminForm(
            self.form, fieldsets, {}, flatten_fieldsets(fieldsets), model_admin=model_admin
        )
        inline_formsets = model_admin.get_inline_formsets(request, self.formsets, self.inlines, row)
        action_form = self._build_action_form()
        media = sum((formset.media for formset in inline_formsets), model_admin.media)
        return {
            "original": row,
            "object_id": row.pk,
            "adminform": admin_form,
            "inline_admin_formsets": inline_formsets,
            "has_editable_inline_admin_formsets": self.is_editable(),
            "errors": helpers.AdminErrorList(self.form, self.formsets),
            "action_form": action_form,
            "action_checkbox_name": helpers.ACTION_CHECKBOX_NAME,
            "media": media + action_form.media if action_form else media,
        }

    def _build_action_form(self) -> Any:
        choices = self.model_admin.get_action_choices(self.request, action_location=_LOCATION)
        if not any(name for name, _ in choices):
            return None
        action_form = self.model_admin.action_form(auto_id=None, prefix=_LOCATION.value)
        action_form.fields["action"].choices = choices
        return action_form


def build_inline_formset(
    model_admin: Any, request: HttpRequest, inline: Any, formset: Any, row: Model
) -> helpers.InlineAdminFormSet:
    """Wrap `formset` for the template, editable by the inline's own permissions."""
    return helpers.InlineAdminFormSet(
        inline,
        formset,
        list(inline.get_fieldsets(request, row)),
        dict(inline.get_prepopulated_fields(request, row)),
        list(inline.get_readonly_fields(request, row)),
        model_admin=model_admin,
        **get_inline_permissions(request, inline, row),
    )


def authorize_form_context(request: HttpRequest, context: dict[str, Any]) -> None:
    """Hide or log the content in the fields and inlines of a change form's context."""
    admin_form, row = context["adminform"], context["original"]
    _authorize_fields(request, admin_form, admin_form.model_admin, [row] if row else [])
    for inline_formset in context["inline_admin_formsets"]:
        rows = inline_formset.formset.get_queryset()
        _authorize_fields(request, inline_formset, inline_formset.opts, rows)


def _authorize_fields(request: HttpRequest, form: Any, model_admin: Any, rows: Any) -> None:
    guard = FieldGuard(request, model_admin)
    form.fieldsets = [
        (name, {**options, "fields": guard.wrap(options["fields"])})
        for name, options in form.fieldsets
    ]
    callables = [field for field in flatten_fieldsets(form.fieldsets) if callable(field)]
    form.readonly_fields = [*form.readonly_fields, *callables]
    guard.authorize(rows)


def get_inline_permissions(request: HttpRequest, inline: Any, row: Any) -> dict[str, bool]:
    names = [f"has_{action}_permission" for action in ("view", "add", "change", "delete")]
    return {name: getattr(inline, name)(request, row) for name in names}
