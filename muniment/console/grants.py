"""The pages on which an administrator grants and revokes roles."""

from typing import TYPE_CHECKING, Any

from django import forms
from django.contrib import admin
from django.contrib.auth import get_user_model
from django.contrib.auth.models import Group
from django.http import HttpRequest
from django.utils.html import format_html

from lineage.admin_urls import reverse_admin
from muniment.console import navigation, register
from muniment.console.access import ScopedAdmin
from muniment.console.filters import OrganizationFilter
from muniment.console.permissions import get_organization_ids, has_permission
from muniment.console.rendering import format_time
from muniment.models.grants import ConsolePermission, Grant

if TYPE_CHECKING:
    _GrantForm = forms.ModelForm[Grant]
else:
    _GrantForm = forms.ModelForm

# Also used for an unknown name, so that the form does not reveal who a host's customers are.
NOT_STAFF_MESSAGE = "No user with staff status logs in with that name."

navigation.add(
    "Setup", "Roles", "admin:muniment_grant_changelist", ConsolePermission.ADMINISTER, 20
)


class GrantForm(_GrantForm):
    # A text input, because a select would show one tenant the staff of all the others.
    user = forms.ModelChoiceField(
        get_user_model()._default_manager.all(),
        to_field_name=get_user_model().USERNAME_FIELD,
        widget=forms.TextInput({"autofocus": True, "autocomplete": "off"}),
        label="Login name",
        error_messages={"invalid_choice": NOT_STAFF_MESSAGE},
    )
    group = forms.ModelChoiceField(
        Group.objects.filter(
            permissions__content_type__app_label=Grant._meta.app_label,
            permissions__codename__in=ConsolePermission.values,
        )
        .distinct()
        .order_by("id"),
        widget=forms.RadioSelect,
        label="Role",
    )

    class Meta:
        model = Grant
        fields = ["user", "organization", "group"]

    def clean_user(self) -> Any:
        user = self.cleaned_data["user"]
        if not user.is_staff:
            raise forms.ValidationError(NOT_STAFF_MESSAGE)
        return user


@register(Grant)
class GrantAdmin(ScopedAdmin[Grant]):
    required_permission = ConsolePermission.ADMINISTER
    logs_changes = True
    form = GrantForm
    change_list_template = "console/grants/list.html"
    add_form_template = "console/grants/add.html"
    delete_confirmation_template = "console/grants/revoke.html"
    list_display = ["user", "group", "organization", "creation_time", "revoke_link"]
    list_display_links = None
    list_filter = [OrganizationFilter]
    list_select_related = ["user", "group", "organization"]
    ordering = ["organization__slug", "group_id", "id"]

    @admin.display(description="Since", ordering="created_at")
    def creation_time(self, grant: Grant) -> str:
        return format_time(grant.created_at)

    @admin.display(description="")
    def revoke_link(self, grant: Grant) -> str:
        url = reverse_admin("muniment_grant_delete", grant.id)
        return format_html('<a href="{}">Revoke</a>', url)

    def formfield_for_dbfield(self, db_field: Any, request: HttpRequest, **kwargs: Any) -> Any:
        if db_field.name == "organization":  # Without the stock widget's pop-up buttons.
            return self.formfield_for_foreignkey(db_field, request, **kwargs)
        return super().formfield_for_dbfield(db_field, request, **kwargs)

    def get_readonly_fields(self, request: HttpRequest, obj: Grant | None = None) -> Any:
        """The add form has none, or a subclass that lists `user` would take its input away."""
        return () if obj is None else super().get_readonly_fields(request, obj)

    def get_changeform_initial_data(self, request: HttpRequest) -> dict[str, Any]:
        """Preselect the organization of a user who administers only one."""
        organization_ids = get_organization_ids(request, self.required_permission)
        defaults = {"organization": organization_ids[0]} if len(organization_ids) == 1 else {}
        return {**defaults, **super().get_changeform_initial_data(request)}

    def has_add_permission(self, request: HttpRequest) -> bool:
        return has_permission(request, self.required_permission)

    def has_delete_permission(self, request: HttpRequest, obj: Grant | None = None) -> bool:
        return has_permission(request, self.required_permission)
