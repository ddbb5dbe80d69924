"""Registers versioned system prompts, and parses references to them."""

from typing import NamedTuple

from lineage.conf import get_setting
from lineage.db.connections import independent_transaction
from lineage.exceptions import InvalidRequest
from lineage.identifiers import resolve_organization_slug, validate_key
from lineage.models import Organization, Prompt

MAX_NAME_LENGTH = 200


class PromptReference(NamedTuple):
    name: str
    version: int | None
    """None means the latest version."""
    id: int | None = None
    """Set if the caller passed a `Prompt`, to detect one from another organization."""

    @property
    def label(self) -> str:
        return self.name if self.version is None else f"{self.name}@{self.version}"


def register_prompt(name: str, text: str, *, org: str | None = None) -> Prompt:
    """Return the prompt's latest version, first creating a new one if `text` differs from it."""
    name = validate_key(name, "name of the prompt")
    if "@" in name or len(name) > MAX_NAME_LENGTH:
        raise InvalidRequest(
            f"A prompt's `name` must have at most {MAX_NAME_LENGTH} characters and no @."
        )
    if not isinstance(text, str) or not text.strip():
        raise InvalidRequest("A prompt's `text` must be a non-empty string.")
    with independent_transaction():
        organizations = Organization.objects.select_for_update(no_key=True)
        organization, _ = organizations.get_or_create(
            slug=resolve_organization_slug(org), defaults={"tier": get_setting("TIER")}
        )
        latest = organization.prompts.filter(name=name).last()
        if latest and latest.text == text:
            return latest
        version = latest.version + 1 if latest else 1
        return organization.prompts.create(name=name, version=version, text=text)


def parse_prompt_reference(prompt: Prompt | str) -> PromptReference:
    if isinstance(prompt, Prompt):
        return PromptReference(prompt.name, prompt.version, prompt.id)
    return PromptReference(*parse_prompt_label(prompt))


def parse_prompt_label(label: str) -> tuple[str, int | None]:
    """Split "support@3" into its name and version. The version of "support" is None."""
    name, separator, version = validate_key(label, "name of the prompt").partition("@")
    if separator and not (version.isdecimal() and len(version) < 10):
        raise InvalidRequest(
            f'`prompt` must have the form "support" or "support@3"; got {label!r:.80}.'
        )
    return name, int(version) if separator else None
