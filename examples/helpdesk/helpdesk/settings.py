"""Settings for trying the example on your own machine, not for production."""

import os
from pathlib import Path

import dj_database_url

from muniment.standalone import embedded

DATA = Path(os.environ.get("HELPDESK_DATA") or Path(__file__).parents[1] / ".data").resolve()

# Any OpenAI-compatible server. Without one, a stand-in answers.
MODEL_URL = os.environ.get("HELPDESK_MODEL_URL", "")
MODEL_KEY = os.environ.get("HELPDESK_MODEL_KEY", "none")
MODEL = os.environ.get("HELPDESK_MODEL", "gpt-4o-mini" if MODEL_URL else "stand-in")
MODEL_WINDOW = int(os.environ.get("HELPDESK_MODEL_WINDOW", 8000))

# Your project has a PostgreSQL of its own. The example borrows Muniment's embedded one.
_database_url = os.environ.get("HELPDESK_DATABASE_URL") or embedded.join(DATA).url
DATABASES = {"default": dj_database_url.parse(_database_url)}

INSTALLED_APPS = [
    "muniment",
    "archive",
    "lineage",
    "pgtrigger",
    "tickets",
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
]

STORAGES = {
    "default": {"BACKEND": "django.core.files.storage.InMemoryStorage"},
    "staticfiles": {"BACKEND": "django.contrib.staticfiles.storage.StaticFilesStorage"},
    "muniment": {
        "BACKEND": "archive.stores.DiskStorage",
        "OPTIONS": {"location": DATA / "archive"},
    },
}
MUNIMENT = {"CONTEXT_WINDOWS": {MODEL: MODEL_WINDOW}}

DEBUG = True
SECRET_KEY = "insecure-and-only-for-the-example"
ROOT_URLCONF = "helpdesk.urls"
STATIC_URL = "static/"
TIME_ZONE = "UTC"

AUTHENTICATION_BACKENDS = [
    "django.contrib.auth.backends.ModelBackend",
    "muniment.backends.RoleBackend",
]

MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
]

TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ],
        },
    },
]
