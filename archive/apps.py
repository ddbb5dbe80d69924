from django.apps import AppConfig
from django.db.backends.signals import connection_created
from django.db.models.signals import post_migrate


class ArchiveConfig(AppConfig):
    name = "archive"
    verbose_name = "Compliance"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from archive import deletion, testing
        from lineage.db import sql

        post_migrate.connect(sql.install_sql_functions, sender=self)
        connection_created.connect(testing.use_temporary_store)
        deletion.connect_deletion_receivers()
