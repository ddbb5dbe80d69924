"""The pages of replay runs: starting one, and its replies beside the originals."""

from typing import Any
from uuid import UUID

from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from lineage.exceptions import InvalidRequest
from muniment.console import navigation, register
from muniment.console.access import ScopedAdmin
from muniment.console.content import get_readable_threads
from muniment.console.filters import OrganizationFilter
from muniment.console.permissions import get_organization_ids, has_permission, require_permission
from muniment.console.purposes import require_purpose
from muniment.console.rendering import format_number, format_time
from muniment.models.grants import ConsolePermission
from muniment.models.replays import ReplayRun
from muniment.replay import providers, results, runner
from muniment.replay.forms import ReplayForm

COMPARISONS_PER_PAGE = 20
REFRESH_SECONDS = 3
# A replay sends content to a third party, as an export does.
START_PERMISSIONS = (ConsolePermission.EXPORT, ConsolePermission.READ)

navigation.add(
    "Conversations", "Replays", "admin:muniment_replayrun_changelist", ConsolePermission.BROWSE, 40
)


@register(ReplayRun)
class ReplayRunAdmin(ScopedAdmin[ReplayRun]):
    change_list_template = "console/replays/list.html"
    page_template = "console/replays/detail.html"
    list_display = [
        "name",
        "candidate_label",
        "provider",
        "selection",
        "call_count",
        "by",
        "start_time",
    ]
    list_filter = [OrganizationFilter]
    list_select_related = ["prompt"]
    list_per_page = 50

    def get_queryset(self, request: HttpRequest) -> Any:
        runs: Any = super().get_queryset(request)
        return runs.with_call_count()

    @admin.display(description="Replay")
    def name(self, run: ReplayRun) -> str:
        return str(run).replace(" ", "\N{NO-BREAK SPACE}")

    @admin.display(description="Candidate")
    def candidate_label(self, run: ReplayRun) -> str:
        return run.candidate

    @admin.display(description="Calls")
    def call_count(self, run: Any) -> str:
        return format_number(run.call_count)

    @admin.display(description="Started")
    def start_time(self, run: ReplayRun) -> str:
        return format_time(run.created_at)

    def has_add_permission(self, request: HttpRequest) -> bool:
        return all(has_permission(request, permission) for permission in START_PERMISSIONS)

    def add_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        if not self.has_add_permission(request):
            raise PermissionDenied
        organization_ids = set.intersection(
            *({*get_organization_ids(request, permission)} for permission in START_PERMISSIONS)
        )
        initial = {name: request.GET.get(name) for name in ("call", "organization")}
        form = ReplayForm(request.POST or None, organization_ids, initial=initial)
        if form.is_confirmed():
            return redirect(form.start_run(request.user))
        return self.render_page(
            request,
            "console/replays/add.html",
            title="New replay",
            form=form,
            plan=form.plan if form.is_valid() else None,
            providers=providers.get_provider_names(),
        )

    def detail_view(self, request: HttpRequest, run: ReplayRun) -> HttpResponse:
        if request.method == "POST":
            return self._stop_or_resume(request, run)
        # A page that reloads itself shows no content, or it would fill the access log.
        shows_progress = run.is_running and "page" not in request.GET
        can_read = has_permission(request, ConsolePermission.READ, run.organization_id)
        counts = run.get_counts()
        response = self.render_page(
            request,
            self.page_template,
            title=str(run),
            run=run,
            counts=counts,
            tried_count=counts["calls"] - counts["waiting"],
            totals=results.compute_totals(run),
            shows_progress=shows_progress,
            can_control=has_permission(request, ConsolePermission.EXPORT, run.organization_id),
            **_read_comparisons(request, run) if can_read and not shows_progress else {},
        )
        if shows_progress:
            response["Refresh"] = str(REFRESH_SECONDS)
        return response

    def _stop_or_resume(self, request: HttpRequest, run: ReplayRun) -> HttpResponse:
        require_permission(request, ConsolePermission.EXPORT, run.organization_id)
        try:
            if "stop" in request.POST:
                runner.stop_run(run)
            elif "resume" in request.POST:
                runner.execute_run_in_background(run)
        except InvalidRequest as error:
            self.message_user(request, str(error), messages.ERROR)
        return redirect(run)


def _read_comparisons(request: HttpRequest, run: ReplayRun) -> dict[str, Any]:
    """Return the requested page of comparisons, once it is in the access log."""
    purpose = require_purpose(request, UUID(int=run.pk), f"the calls of {str(run).lower()}")
    replays = results.select_replays(run, get_readable_threads(request))
    page = Paginator(replays, COMPARISONS_PER_PAGE).get_page(request.GET.get("page"))
    comparisons = results.read_comparisons(list(page), by=request.user, purpose=purpose)
    return {"page": page, "comparisons": comparisons}
