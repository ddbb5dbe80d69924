from django.apps import AppConfig
from django.db.backends.signals import connection_created
from django.db.models.signals import post_migrate

from lineage.db.sql import install_sql_functions
from lineage.db.testing import prepare_test_connection


class LineageConfig(AppConfig):
    name = "lineage"
    verbose_name = "Conversations"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        post_migrate.connect(install_sql_functions, sender=self)
        connection_created.connect(prepare_test_connection)
