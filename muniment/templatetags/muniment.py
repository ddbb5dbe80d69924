"""`{% load muniment %}`: the filters and tags that the console's templates share."""

from typing import Any

from django import template

from archive.rendering import format_json
from lineage.models import Thread
from muniment.console import message_parts, navigation, rendering
from muniment.console.permissions import has_permission
from muniment.models.grants import ConsolePermission

register = template.Library()
register.filter("escape_controls", rendering.escape_control_characters)
register.filter("format_number", rendering.format_number)
register.filter("format_time", rendering.format_time)
register.filter("pretty_json", format_json)
register.filter("seq_ranges", rendering.format_seq_ranges)
register.filter("state_badges", rendering.render_state_badges)
register.filter("status_badge", rendering.render_status_badge)
register.filter("preview", message_parts.format_preview)


@register.simple_tag(takes_context=True)
def get_hold_label(context: template.Context, thread: Thread) -> str:
    """Return the label of the user's way to have `thread` held, or "" if they have none."""
    request, organization_id = context["request"], thread.organization_id
    if not has_permission(request, ConsolePermission.ASK_FOR_HOLD, organization_id):
        return ""
    can_hold = has_permission(request, ConsolePermission.HOLD, organization_id)
    return "Place a hold" if can_hold else "Ask for a hold"


@register.inclusion_tag("muniment/partials.html#menu", takes_context=True, name="console_menu")
def render_menu(context: template.Context) -> dict[str, Any]:
    request = context["request"]
    links = navigation.get_links(request)
    enclosing_urls = [link.url for link in links if request.path.startswith(link.url)]
    is_search = getattr(request.resolver_match, "url_name", "") == "muniment_search"
    return {
        "links": links,
        "current_url": None if is_search else max(enclosing_urls, key=len, default=None),
        "can_search": has_permission(request, ConsolePermission.BROWSE),
    }
