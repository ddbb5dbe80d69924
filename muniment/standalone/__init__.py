"""Muniment outside a Django project: configured from the environment, with its own database."""

import atexit
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import django
from django import conf
from django.apps import apps

from lineage.exceptions import Error
lazy from lineage.db.pool import drain_pool
lazy from muniment.standalone import embedded, environment, schema, secrets

SETTINGS_MODULE = "muniment.standalone.settings"

_setup_lock = threading.RLock()
_is_set_up = False


def setup() -> None:
    """Make Muniment ready to use. Only the embedded database is started and migrated.

    Calling it again does nothing, and in a Django project it only loads that project.
    """
    global _is_set_up
    with _setup_lock:
        if _is_set_up:
            return
        configure_django()
        if is_standalone():
            start_services()
        if is_embedded():
            # Django refuses to query in a thread that is running an event loop.
            with ThreadPoolExecutor(1) as executor:
                executor.submit(schema.migrate_if_changed, environment.get_home()).result()
        _is_set_up = True


def configure_django() -> None:
    """Load the settings and the apps, touching neither the disk nor the database."""
    if not conf.settings.configured and not os.environ.get("DJANGO_SETTINGS_MODULE"):
        os.environ["DJANGO_SETTINGS_MODULE"] = SETTINGS_MODULE
        _load_settings_in_local_time()
    if not apps.ready:
        django.setup()


def is_standalone() -> bool:
    return getattr(conf.settings, "SETTINGS_MODULE", None) == SETTINGS_MODULE


def is_embedded() -> bool:
    return is_standalone() and environment.is_embedded()


def start_services() -> None:
    """Generate any missing secret, and start the embedded database if it is the one in use."""
    home = environment.get_home()
    try:
        secrets.generate_missing()
        conf.settings.SECRET_KEY = environment.get_secret_key()
        if environment.is_embedded():
            embedded.join(home)
            # Exit handlers run in reverse order, so this precedes the shutdown of the server.
            atexit.register(drain_pool)
    except OSError as error:
        raise Error(f"MUNIMENT_HOME ({home}) cannot be used: {error}.") from error


def _load_settings_in_local_time() -> None:
    """Load the settings, then restore `TZ`, which Django sets for the whole process."""
    time_zone = os.environ.get("TZ")
    conf.settings.INSTALLED_APPS  # noqa: B018
    if time_zone is None:
        del os.environ["TZ"]
    else:
        os.environ["TZ"] = time_zone
    time.tzset()
