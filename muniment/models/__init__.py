"""The interfaces' own records: roles, requests for holds, API keys and replay runs."""

from muniment.models import dashboards, grants, hold_requests, keys, replays

__all__ = ["dashboards", "grants", "hold_requests", "keys", "replays"]
