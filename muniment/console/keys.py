"""The pages of API keys: the list, creating one, and revoking one."""

from typing import Any

from django import forms
from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from lineage.models import Organization
from muniment import keys
from muniment.console import navigation, register
from muniment.console.access import ScopedAdmin
from muniment.console.filters import OrganizationFilter
from muniment.console.forms import get_post_data
from muniment.console.permissions import get_organizations, has_permission
from muniment.console.rendering import format_time
from muniment.models.grants import ConsolePermission
from muniment.models.keys import MAX_NAME_LENGTH, Key, Scope

navigation.add(
    "Setup", "API keys", "admin:muniment_key_changelist", ConsolePermission.ADMINISTER, 30
)


class KeyForm(forms.Form):
    organization = forms.ModelChoiceField(Organization.objects.none(), empty_label=None)
    name = forms.CharField(
        max_length=MAX_NAME_LENGTH, help_text="The application that will use it."
    )
    scopes = forms.MultipleChoiceField(
        choices=Scope.choices, initial=[Scope.RECORD], widget=forms.CheckboxSelectMultiple
    )

    def __init__(self, data: Any, organizations: QuerySet[Organization]) -> None:
        super().__init__(data)
        field: Any = self.fields["organization"]
        field.queryset = organizations
        field.required = Organization.objects.exists()  # The first key creates the default one.
        field.empty_label = None if field.required else Organization.DEFAULT


@register(Key)
class KeyAdmin(ScopedAdmin[Key]):
    required_permission = ConsolePermission.ADMINISTER
    logs_changes = True
    change_list_template = "console/keys/list.html"
    page_template = "console/keys/detail.html"
    list_display = ["start", "name", "organization", "scope_names", "creation_time", "state"]
    list_filter = [OrganizationFilter]
    list_select_related = ["organization"]

    @admin.display(description="Scopes")
    def scope_names(self, key: Key) -> str:
        return ", ".join(key.scopes)

    @admin.display(description="Made", ordering="created_at")
    def creation_time(self, key: Key) -> str:
        return format_time(key.created_at)

    @admin.display(description="State", ordering="revoked_at")
    def state(self, key: Key) -> str:
        return "Revoked" if key.revoked_at else "Active"

    def has_add_permission(self, request: HttpRequest) -> bool:
        return has_permission(request, self.required_permission)

    def add_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        if not self.has_add_permission(request):
            raise PermissionDenied
        form = KeyForm(get_post_data(request), get_organizations(request, self.required_permission))
        if not form.is_valid():
            return self.render_page(
                request, "console/keys/add.html", title="New API key", form=form
            )
        organization = form.cleaned_data["organization"]
        key, secret = keys.create_key(
            by=request.user,
            org=organization and organization.slug,
            scopes=form.cleaned_data["scopes"],
            name=form.cleaned_data["name"],
        )
        self.log_addition(request, key, "Issued.")
        # No redirect, which would have to store the secret in the session.
        return self._render_key(request, key, secret)

    def detail_view(self, request: HttpRequest, key: Key) -> HttpResponse:
        if "revoke" not in request.POST:
            return self._render_key(request, key)
        keys.revoke_key(key, by=request.user)
        self.log_change(request, key, "Revoked.")
        return redirect(key)

    def _render_key(self, request: HttpRequest, key: Key, secret: str = "") -> HttpResponse:
        title = key.name or key.start
        return self.render_page(request, self.page_template, title=title, key=key, secret=secret)
