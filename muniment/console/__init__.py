"""The audit console: pages of the Django admin, and their registration on admin sites."""

from collections.abc import Callable
from importlib import import_module
from pkgutil import iter_modules
from typing import Any

from django.contrib import admin
from django.db.models import Model

_admin_classes: dict[type[Model], type[admin.ModelAdmin[Any]]] = {}


def register_admin(site: admin.AdminSite) -> None:
    """Add the console to `site`. A model that is already registered there keeps its class."""
    import_pages()
    for model, admin_class in _admin_classes.items():
        if not site.is_registered(model):
            site.register(model, admin_class)


def register[T: type[admin.ModelAdmin[Any]]](model: type[Model]) -> Callable[[T], T]:
    """Like `admin.register`, and also list the class for `register_admin`.

    The default site gets the class on import. A host's admin.py may run before ours, and must be
    able to import a class and then unregister its model.
    """

    def register_class(admin_class: T) -> T:
        _admin_classes[model] = admin_class
        admin.site.register(model, admin_class)
        return admin_class

    return register_class


def import_pages() -> None:
    """Import every module of the console, which registers its pages."""
    for module in iter_modules(__path__):
        import_module(f"{__name__}.{module.name}")
