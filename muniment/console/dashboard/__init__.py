"""The dashboard: one organization's calls, storage and open work."""

from muniment.console.dashboard.admin import DashboardAdmin

__all__ = ["DashboardAdmin"]
