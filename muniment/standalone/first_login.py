"""The first administrator, whose password is generated and kept in the home until it is changed."""

import secrets
from pathlib import Path

from django.contrib.auth.hashers import make_password
from django.contrib.auth.models import User

from muniment.standalone import environment, files

USERNAME = "admin"


def get_password_path() -> Path:
    return environment.get_home() / "first-password"


def ensure_first_login() -> str | None:
    """Create the user if there is no superuser. Return the generated password until it changes."""
    if not User.objects.filter(is_superuser=True).exists():
        password = files.read_or_create_file(get_password_path(), secrets.token_urlsafe(15))
        defaults = {"password": make_password(password), "is_staff": True, "is_superuser": True}
        User.objects.get_or_create(username=USERNAME, defaults=defaults)
    if get_password_path().exists():
        password = get_password_path().read_text().strip()
        user = User.objects.filter(username=USERNAME).first()
        if user and user.check_password(password):
            return password
        get_password_path().unlink(missing_ok=True)
    return None
