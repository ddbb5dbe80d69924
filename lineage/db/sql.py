"""Loads the SQL files in a package's `sql/` directory, and installs an app's SQL functions."""

from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any

from django.apps import AppConfig
from django.db import connections, router, transaction


@cache
def load_sql(package: str, name: str) -> str:
    """Return the text of `sql/<name>.sql` in `package`, a dotted name such as "archive.seals"."""
    return (resources.files(package) / "sql" / f"{name}.sql").read_text(encoding="utf-8")


def install_sql_functions(app_config: AppConfig, using: str, **kwargs: Any) -> None:
    """Execute every file in the app's `sql/` directory.

    This receives `post_migrate`, so those files are the only source of the functions.
    """
    connection = connections[using]
    if connection.vendor != "postgresql" or not router.allow_migrate(using, app_config.label):
        return
    tables = {model._meta.db_table for model in app_config.get_models()}
    if not tables <= set(connection.introspection.table_names()):
        return  # The app is only partly migrated.
    with transaction.atomic(using), connection.cursor() as cursor:
        for path in sorted(Path(app_config.path, "sql").glob("*.sql")):
            cursor.execute(load_sql(app_config.name, path.stem))
