"""`{% load seals %}{% seal_panel call %}`: a call's seals, verified while the page is rendered."""

from typing import Any

from django import template

from archive.models import Finding
from archive.seals import kinds, signing
from archive.seals.log import SealIntegrityError, get_verified_seal
from lineage.models import Attempt
from muniment.console.permissions import get_permission_flags

register = template.Library()


@register.inclusion_tag("console/seals/partials.html#panel", takes_context=True, name="seal_panel")
def render_seal_panel(context: template.Context, call: Attempt) -> dict[str, Any]:
    findings = Finding.objects.from_latest_verification().filter(owner=call.thread_id)
    panel: dict[str, Any] = {
        "call": call,
        "can": get_permission_flags(context["request"], call.organization_id),
        "has_findings": findings.exists(),
    }
    try:
        trusted_keys = signing.load_keyring().trusted_keys
        panel["seals"] = [
            (kind.name, get_verified_seal(kind, call.id, trusted_keys))
            for kind in (kinds.INPUT, kinds.OUTCOME)
        ]
    except signing.NoSigningKey:
        panel["is_key_missing"] = True
    except SealIntegrityError as error:
        panel["integrity_error"] = error
    return panel
