"""Serves the console from a host project's own admin sites."""

import sys
from types import ModuleType

from django.contrib import admin
from django.urls import path

from muniment.console import register_admin


def mount_sites(settings, monkeypatch, **sites):
    """Serve only `sites`, each under the path that its keyword names."""
    urlconf = ModuleType(f"host_urls_{id(sites)}")
    urlconf.urlpatterns = [path(f"{prefix}/", site.urls) for prefix, site in sites.items()]
    monkeypatch.setitem(sys.modules, urlconf.__name__, urlconf)
    settings.ROOT_URLCONF = urlconf.__name__


def build_site(admin_classes=(), name="admin", site_class=admin.AdminSite):
    """Return a site with the console, using `admin_classes` for the models that it maps."""
    site = site_class(name=name)
    for model, admin_class in dict(admin_classes).items():
        site.register(model, admin_class)
    register_admin(site)
    return site
