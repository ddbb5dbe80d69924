"""The manual's examples run, its links resolve, and its reference is complete.

A `python` block is run, after the blocks before it on its page. A `py` block is part of a host
project's files, and is only compiled.
"""

import re
from pathlib import Path
from pkgutil import resolve_name
from types import SimpleNamespace

import pytest
from django.dispatch import receiver

import muniment
from lineage.conf import DEFAULTS
from muniment import commands
from tests.chat import build_request, build_user_message, record_exchange
from tests.provider import KEY, Provider

PAGES = sorted(map(str, [Path("README.md"), *Path("docs").glob("*.md")]))


def find_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", Path(page).read_text(), re.M | re.S)


@pytest.fixture
def example_namespace(commits, monkeypatch, admin_user):
    """The names that examples leave to the reader, and a provider on loopback."""
    with Provider() as provider:
        client = provider.create_openai_client()
        monkeypatch.setenv("OPENAI_BASE_URL", str(client.base_url))
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        thread_keys = {"thread": "ticket-4812", "subject": "customer-77"}
        call = record_exchange(build_request(build_user_message("I paid 82.40.")), **thread_keys)
        yield {
            "muniment": muniment,
            "receiver": receiver,
            "client": client,
            "call_id": call.id,
            "other": call,
            "text": "And my parcel?",
            "options": {**thread_keys, "model": "gpt-4o"},
            "TOOLS": [{"type": "function", "function": {"name": "stock"}}],
            "request": SimpleNamespace(user=admin_user),
        }


@pytest.mark.parametrize("page", [page for page in PAGES if find_code_blocks(page, "python")])
def test_examples_run(page, example_namespace):
    for block in find_code_blocks(page, "python"):
        exec(compile(block, page, "exec"), example_namespace)


@pytest.mark.parametrize("page", [page for page in PAGES if find_code_blocks(page, "py")])
def test_parts_of_a_project_compile(page):
    for block in find_code_blocks(page, "py"):
        compile(block, page, "exec")


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", Path(page).read_text()):
        target = Path(page).parent / path if path else Path(page)
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)$", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_map_of_the_code_names_only_what_exists():
    section = Path("docs/architecture.md").read_text().partition("## Map of the code")[2]
    names = re.findall(
        r"`((?:archive|lineage|muniment)[./][\w./]+)`", section.partition("\n## ")[0]
    )
    assert len(names) > 40
    for name in names:
        assert Path(name).exists() if "/" in name else resolve_name(name), name


def test_the_reference_names_everything_public():
    reference = Path("docs/reference.md").read_text() + Path("docs/django.md").read_text()
    names = [*muniment.__all__, *commands.get_command_names(), *DEFAULTS]
    assert [name for name in names if not re.search(rf"`(muniment\.)?{name}`", reference)] == []
