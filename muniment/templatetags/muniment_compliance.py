"""`{% load muniment_compliance %}`: the filters of the compliance pages."""

from django import template
from django.db.models import Model
from django.template.defaultfilters import pluralize

from muniment.console.access_log import render_action_badge
from muniment.console.retention import format_period

register = template.Library()
register.filter("action_badge", render_action_badge)
register.filter("format_period", format_period)


@register.filter("model_name")
def get_model_name(row: Model) -> str:
    return str(row._meta.model_name)


@register.filter
def format_days_left(days: int) -> str:
    duration = f"{abs(days):,} day{pluralize(abs(days))}"
    return "today" if days == 0 else f"in {duration}" if days > 0 else f"{duration} overdue"
