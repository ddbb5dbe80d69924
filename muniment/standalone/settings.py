"""Django's settings when Muniment runs by itself. They all come from the environment."""

from pathlib import Path

from muniment.csp import CONTENT_SECURITY_POLICY
from muniment.standalone import environment

MUNIMENT = {
    "SIGNING_KEY_FILE": str(environment.get_signing_key_path()),
    "TIER": environment.get_tier(),
    "UPSTREAMS": environment.get_upstreams(),
}
DATABASES = {"default": environment.get_database_settings()}
SECRET_KEY = environment.get_secret_key()
STORAGES = {
    "default": {"BACKEND": "django.core.files.storage.InMemoryStorage"},
    "muniment": environment.get_archive_storage(),
    "staticfiles": {"BACKEND": "django.contrib.staticfiles.storage.StaticFilesStorage"},
}
if _checkpoints := environment.get_checkpoint_storage():
    STORAGES["muniment_checkpoints"] = _checkpoints

DEBUG = False
ROOT_URLCONF = "muniment.standalone.urls"
TIME_ZONE = "UTC"
# A program that calls `muniment.setup()` keeps its own logging. The server sets up ours.
LOGGING_CONFIG = None

INSTALLED_APPS = [
    "muniment",  # Ahead of the admin, so that its templates come first.
    "archive",
    "lineage",
    "pgtrigger",
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.humanize",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "axes",
]

MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "django.middleware.csp.ContentSecurityPolicyMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "axes.middleware.AxesMiddleware",
]
SECURE_CSP = CONTENT_SECURITY_POLICY

TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [Path(__file__).parent.parent / "templates" / "standalone"],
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

STATIC_URL = "/static/"
# The largest request that can be recorded, and room for what the API wraps around it.
DATA_UPLOAD_MAX_MEMORY_SIZE = 65 * 2**20

AUTHENTICATION_BACKENDS = [
    "axes.backends.AxesStandaloneBackend",
    "django.contrib.auth.backends.ModelBackend",
    "muniment.backends.RoleBackend",
]
AUTH_PASSWORD_VALIDATORS = [
    {
        "NAME": "django.contrib.auth.password_validation.MinimumLengthValidator",
        "OPTIONS": {"min_length": 12},
    },
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
]
LOGIN_URL = "admin:login"
LOGIN_REDIRECT_URL = "admin:index"
# Browsers share cookies between the ports of one host, where other Django sites may be running.
SESSION_COOKIE_NAME = "muniment_session"
CSRF_COOKIE_NAME = "muniment_csrf"
SESSION_COOKIE_AGE = 12 * 60 * 60

AXES_FAILURE_LIMIT = 5
AXES_COOLOFF_TIME = 0.25  # Hours.
AXES_LOCKOUT_PARAMETERS = [["username", "ip_address"]]
AXES_RESET_ON_SUCCESS = True
AXES_SENSITIVE_PARAMETERS = ["username", "ip_address", "next"]
AXES_VERBOSE = False

ALLOWED_HOSTS = ["localhost", "127.0.0.1", "[::1]"]

if _public := environment.get_public_url():
    ALLOWED_HOSTS.append(_public.netloc.removesuffix(f":{_public.port}"))
    CSRF_TRUSTED_ORIGINS = [f"{_public.scheme}://{_public.netloc}"]
    if _public.scheme == "https":
        SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = SECURE_SSL_REDIRECT = True
        SECURE_HSTS_SECONDS = 365 * 24 * 60 * 60
        SECURE_HSTS_INCLUDE_SUBDOMAINS = SECURE_HSTS_PRELOAD = True
