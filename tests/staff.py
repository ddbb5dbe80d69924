"""Logged-in users with roles, for tests of the console."""

import html

from django.contrib.auth import get_user_model
from django.test import Client
from django.urls import reverse
from django.utils.html import strip_tags

from lineage.models import Organization
from muniment.models.grants import grant

PASSWORD = "a-password-for-tests"


def create_staff_user(group, org="default", name=None):
    """Create a staff user who has one role in one organization."""
    name = name or f"{group.split()[-1]}-{org}"
    user = get_user_model().objects.create_user(name, password=PASSWORD, is_staff=True)
    grant(user, group, Organization.objects.get_or_create(slug=org)[0])
    return user


class StaffClient(Client):
    def __init__(self, user):
        super().__init__()
        self.user = user
        self.force_login(user, "django.contrib.auth.backends.ModelBackend")

    def open(self, url, data=None, purpose="dispute"):
        """Get a page, or post `data` to it, and give a purpose if asked for one."""
        page = self.get(url) if data is None else self.post(url, data)
        if getattr(page, "template_name", None) != "console/access/purpose.html":
            return page
        initial = page.context_data["form"].initial
        answer = {"why-purpose": purpose, **{f"why-{name}": initial[name] for name in initial}}
        return self.post(url, {**(data or {}), **answer}, follow=data is None)


def create_staff_client(group, org="default", name=None):
    return StaffClient(create_staff_user(group, org, name))


def get_admin_url(name, *arguments, **query):
    return reverse(f"admin:{name}", args=arguments, query=query)


def get_page_text(page):
    """Return a page's text without markup."""
    return " ".join(html.unescape(strip_tags(page.text)).split())
