"""Completes the OpenAPI document, and pins the component names that generated clients use."""

from typing import Any

from archive.models import Access, Ground, RightsRequest
from archive.search.phrases import Excerpt
from archive.search.verdicts import Place, Shown
from lineage.formats import Usage
from muniment.api import schemas
from muniment.api.auth import KeyAuth
from muniment.api.errors import MEDIA_TYPE

COMPONENT_NAMES: dict[type, str] = {
    schemas.AmendmentSchema: "Amendment",
    schemas.CallSchema: "Call",
    schemas.CallPage: "Calls",
    schemas.ErasureSchema: "Erasure",
    schemas.EvidenceSchema: "Evidence",
    Excerpt: "Excerpt",
    Ground: "Ground",
    schemas.HealthSchema: "Health",
    schemas.HoldSchema: "Hold",
    schemas.MatchSchema: "Match",
    schemas.MessageSchema: "Message",
    schemas.MessagePage: "Messages",
    KeyAuth: "MunimentKey",
    schemas.AmendmentBody: "NewAmendment",
    schemas.CallBody: "NewCall",
    schemas.ErasureBody: "NewErasure",
    schemas.ExportBody: "NewExport",
    schemas.HoldBody: "NewHold",
    schemas.TurnBody: "NewTurn",
    schemas.PageParameters: "Paging",
    Place: "Place",
    schemas.ProblemSchema: "Problem",
    Access.Purpose: "Purpose",
    schemas.PhraseBody: "Question",
    schemas.ReadParameters: "Reading",
    schemas.ReconstructionBody: "Reconstruction",
    schemas.SettlementBody: "Settlement",
    Shown: "Shown",
    RightsRequest.Status: "Status",
    schemas.ThreadSchema: "Thread",
    schemas.ThreadListParameters: "ThreadFilter",
    schemas.ThreadPage: "Threads",
    schemas.TurnSchema: "Turn",
    Usage: "Usage",
}

# Django Ninja names a component after its class. A class that is not listed raises `KeyError`.
_NAMES_BY_CLASS_NAME = {cls.__name__: name for cls, name in COMPONENT_NAMES.items()}
_REFERENCE_PREFIX = "#/components/schemas/"


def complete_document(document: dict[str, Any]) -> None:
    """Add the problem responses to every operation, and apply `COMPONENT_NAMES`, in place."""
    components, problem = document["components"], schemas.ProblemSchema
    components["schemas"][problem.__name__] = problem.model_json_schema()
    content = {MEDIA_TYPE: {"schema": {"$ref": _REFERENCE_PREFIX + problem.__name__}}}
    for operations in document["paths"].values():
        for operation in operations.values():
            for statuses, description in (("4XX", "Refused"), ("503", "Try again")):
                operation["responses"][statuses] = {"description": description, "content": content}
            if "security" in operation:
                operation["security"] = [_rename_keys(item) for item in operation["security"]]

    components["securitySchemes"] = _rename_keys(components["securitySchemes"])
    components["schemas"] = {
        name: {**schema, "title": name}
        for name, schema in _rename_keys(components["schemas"]).items()
    }
    document.update(_rename_references(document))


def _rename_keys(components: dict[str, Any]) -> dict[str, Any]:
    return {_NAMES_BY_CLASS_NAME[name]: component for name, component in components.items()}


def _rename_references(node: Any) -> Any:
    if isinstance(node, dict):
        return {key: _rename_references(value) for key, value in node.items()}
    if isinstance(node, list):
        return [_rename_references(item) for item in node]
    if isinstance(node, str) and node.startswith(_REFERENCE_PREFIX):
        return _REFERENCE_PREFIX + _NAMES_BY_CLASS_NAME[node.removeprefix(_REFERENCE_PREFIX)]
    return node
