from django.apps import AppConfig


class MunimentConfig(AppConfig):
    name = "muniment"
    verbose_name = "Muniment"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from muniment import checks  # noqa: F401  Importing registers them.
