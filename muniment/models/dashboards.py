"""The model under which the dashboard is registered with the admin."""

from lineage.models import Organization


class Dashboard(Organization):
    """The admin lists pages by model, so the dashboard is a proxy of the model it describes."""

    class Meta:
        proxy = True
        default_permissions = ()
        verbose_name_plural = "dashboard"
