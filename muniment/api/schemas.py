"""The bodies and query parameters of the API's requests, and the bodies of its responses.

A schema's docstring would be published as its description. `openapi` has the published names.
"""

import json
from datetime import date, datetime
from typing import Annotated, Any, Literal, Self
from uuid import UUID

from django.core.serializers.json import DjangoJSONEncoder
from pydantic import BaseModel, ConfigDict, Field, model_validator

from archive.models import Access, Ground, Receipt, RightsRequest, Stub
from archive.targets import MAX_REASON_LENGTH
from lineage import formats
from lineage.assembly.options import MAX_LEASE_SECONDS
from lineage.exceptions import InvalidRequest
from lineage.identifiers import ThreadIdentifier
from lineage.models import Attempt, Message, Thread
from lineage.models.threads import MAX_KEY_LENGTH
from lineage.recording.outcomes import NO_RESPONSE, Outcome
from lineage.recording.provenance import Provenance
from lineage.recording.request import Request
from lineage.recording.writer import PendingCall

JSON_MEDIA_TYPE = "application/json"

Name = Annotated[str, Field(min_length=1, max_length=MAX_KEY_LENGTH)]
Count = Annotated[int, Field(ge=0, lt=2**31)]
Labels = dict[Name, str | int]
FormatName = Literal["openai.chat", "openai.responses", "anthropic.messages"]

# Options of `muniment.turn` that are also the names of providers' parameters.
_AMBIGUOUS_TURN_OPTIONS = ("prompt", "provider")
_PYTHON_ONLY_TURN_OPTIONS = ("org", "summarizer", "conflict", "idempotency_key", "extra_body")


def serialize_json(data: Any) -> str:
    """Return ASCII JSON. A provider's NaN, which other languages reject, becomes a string."""
    try:
        return json.dumps(data, cls=DjangoJSONEncoder, allow_nan=False)
    except ValueError:
        return json.dumps(json.loads(json.dumps(data, cls=DjangoJSONEncoder), parse_constant=str))


def _build_example_config(**body: Any) -> ConfigDict:
    return ConfigDict(json_schema_extra={"examples": [body]})


# Request bodies


class StrictSchema(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class ThreadFields(StrictSchema):
    thread: Name = Field(description="Your key for the conversation.")
    subject: Name = Field(description="Your key for the person.")
    api: FormatName = "openai.chat"
    labels: Labels | None = Field(None, description="Searchable facts about the thread.")
    subject_labels: Labels | None = None


class ProvenanceFields(StrictSchema):
    provider: Name | None = None
    assembly_revision: Name | None = None
    assembly_config: Any = None
    prompt_version: Name | None = None
    pinned_facts: Any = None
    retrieved: list[Count] | None = Field(None, description="The `seq` of recalled messages.")
    context_window: Count | None = None


class CallBody(ProvenanceFields, ThreadFields):
    model_config = _build_example_config(
        thread="ticket-4812",
        subject="customer-77",
        request={"model": "gpt-4o", "messages": [{"role": "user", "content": "Hello"}]},
    )

    request: dict[str, Any] = Field(description="The body that the provider will be sent.")

    def to_pending_call(self, org: str) -> PendingCall:
        provenance = {name: getattr(self, name) for name in ProvenanceFields.model_fields}
        return PendingCall(
            Request.from_mapping(self.request, formats.get_format(self.api)),
            ThreadIdentifier.from_keys(
                self.thread, self.subject, org, self.labels, self.subject_labels
            ),
            Provenance.from_arguments(**provenance),
        )


class TurnBody(ProvenanceFields, ThreadFields):
    model_config = _build_example_config(
        thread="ticket-4812", subject="customer-77", model="gpt-4o", message="Where is my refund?"
    )

    model: Name
    message: Any = Field(None, description="Text, or one or more messages in the format of `api`.")
    tool_results: dict[str, Any] | None = Field(None, description="Or results, by tool call id.")
    system: str | list[str] | None = None
    prompt: Name | None = Field(None, description="A registered prompt.")
    parameters: dict[str, Any] = Field({}, description="The rest of the provider's request.")
    overflow: Literal["refuse", "window"] = "refuse"
    lease: float = Field(
        120, gt=0, le=MAX_LEASE_SECONDS, description="Seconds for which it blocks other turns."
    )

    def to_turn_arguments(self) -> dict[str, Any]:
        """Return the keyword arguments of `muniment.turn`. `parameters` cannot set its options."""
        options = {name: value for name, value in self if name != "parameters"}
        parameters = dict(self.parameters)
        extra_body = {
            name: parameters.pop(name) for name in _AMBIGUOUS_TURN_OPTIONS if name in parameters
        }
        if reserved := parameters.keys() & {*options, *_PYTHON_ONLY_TURN_OPTIONS}:
            raise InvalidRequest(f"parameters cannot contain {', '.join(sorted(reserved))}.")
        return {**parameters, **options, "extra_body": extra_body}


class SettlementBody(StrictSchema):
    model_config = _build_example_config(
        response={"choices": [{"message": {"role": "assistant", "content": "Hi"}}]}
    )

    response: Any = Field(None, description="The provider's response body.")
    events: list[Any] | None = Field(None, description="Or the data of each event of its stream.")
    failure: Literal["error", "timeout", "incomplete"] | None = Field(
        None, description="If the call failed, and the response does not say so."
    )
    error: str = Field("", description="What went wrong, with `failure`.")

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        if self.response is not None and self.events is not None:
            raise InvalidRequest("response and events are mutually exclusive.")
        if self.response is None and self.events is None and self.failure is None:
            raise InvalidRequest("One of response, events and failure is required.")
        if self.error and not self.failure:
            raise InvalidRequest("error requires failure.")
        return self

    def to_outcome(self, format: formats.Format) -> Outcome:
        outcome = NO_RESPONSE
        if self.response is not None:
            outcome = Outcome.from_response(self.response, format)
        elif self.events is not None:
            accumulator = format.create_accumulator()
            for event in self.events:
                accumulator.add_event(event)
            outcome = Outcome.from_stream(accumulator, format)
        return outcome.with_error(self.failure, "Reported", self.error) if self.failure else outcome


class AmendmentBody(StrictSchema):
    source: Name = Field(examples=["billing"])
    facts: dict[str, Any] = Field(min_length=1, examples=[{"cache_read_tokens": 900}])


class ReconstructionBody(StrictSchema):
    request: dict[str, Any]


class PhraseBody(StrictSchema):
    phrase: str = Field(min_length=1, examples=["82.40"])


# The fields of this and its subclasses are inputs, in order, of stored idempotency hashes.
class TargetFields(StrictSchema):
    model_config = _build_example_config(subject="customer-77", reason="Letter of 3 March")

    subject: Name | None = None
    thread: Name | None = Field(None, description="Only this thread.")
    reason: str = Field(min_length=1, max_length=MAX_REASON_LENGTH)


class HoldBody(TargetFields):
    owner: Name | None = Field(None, description="Who is responsible for it.")


class ErasureBody(TargetFields):
    ground: Ground = Field(Ground.REQUEST, strict=False)
    received_on: date | None = Field(None, strict=False, description="Today, unless given.")


class ExportBody(StrictSchema):
    subject: Name = Field(examples=["customer-77"])


# Query parameters


class ReadParameters(BaseModel):
    purpose: Access.Purpose = Field(Access.Purpose.APPLICATION, description="For the access log.")


class PageParameters(ReadParameters):
    cursor: str | None = Field(None, description="The `next` of the previous page.")
    limit: int = Field(50, ge=1, le=200)


class ThreadListParameters(PageParameters):
    subject: Name | None = None
    key: Name | None = Field(None, description="Your key for the thread.")


# Response bodies


class CallSchema(BaseModel):
    id: UUID
    thread_id: UUID
    number: int = Field(description="Its position in the thread, from 1.")
    created_at: datetime
    status: Literal["sent", "ok", "error", "timeout", "incomplete"]
    api: str
    provider: str
    model: str
    model_reported: str
    response_id: str
    latency_ms: int | None
    assembly_revision: str
    prompt_version: str
    fingerprint: str = Field(description="SHA-256 of the messages, with sorted keys.")
    digest: str = Field(description="SHA-256 of the whole request, in its own key order.")

    @classmethod
    def from_model(cls, attempt: Attempt | Stub) -> Self:
        return cls(**{name: getattr(attempt, name) for name in cls.model_fields})


class TurnSchema(CallSchema):
    request: dict[str, Any] = Field(description="Send this to the provider, then settle the call.")


class EvidenceSchema(CallSchema):
    basis: Literal["archived", "rebuilt"] | None = Field(description="Null if nothing is proven.")
    problems: list[str]
    request: dict[str, Any] | None
    response: Any
    error: str
    usage: formats.Usage = Field(description="With amendments applied. Null is unknown, not zero.")


class MatchSchema(BaseModel):
    matches: bool


class AmendmentSchema(BaseModel):
    call_id: UUID
    source: str
    facts: dict[str, Any]
    created_at: datetime


class ThreadSchema(BaseModel):
    id: UUID
    key: str
    subject: str | None
    labels: dict[str, Any]
    created_at: datetime
    active_at: datetime
    held: bool

    @classmethod
    def from_model(cls, thread: Thread) -> Self:
        return cls(
            id=thread.id,
            key=thread.key,
            subject=thread.subject.key if thread.subject else None,
            labels=thread.labels,
            created_at=thread.created_at,
            active_at=thread.active_at,
            held=thread.is_held,
        )


class MessageSchema(BaseModel):
    seq: int
    role: str
    text: str
    item: Any = Field(description="The message's JSON, as it was first serialized.")
    created_at: datetime
    follows: int | None = Field(description="The `seq` before it on its branch.")
    replaces: int | None = Field(description="The `seq` of which it is a revision.")
    hidden: bool
    call_id: UUID | None = Field(description="The call that produced it, if that was recorded.")

    @classmethod
    def from_model(cls, message: Message, *, hidden: bool = False) -> Self:
        copied_fields = cls.model_fields.keys() - {"hidden", "call_id"}
        values = {name: getattr(message, name) for name in copied_fields}
        return cls(**values, hidden=hidden, call_id=message.attempt_id)


class Page[Item](BaseModel):
    next: str | None = Field(description="The cursor of the next page, or null on the last.")
    items: list[Item]


class ThreadPage(Page[ThreadSchema]):
    pass


class MessagePage(Page[MessageSchema]):
    pass


class CallPage(Page[CallSchema]):
    pass


class HoldSchema(BaseModel, from_attributes=True):
    id: UUID
    owner: str
    placed_at: datetime
    released_at: datetime | None


class ErasureSchema(BaseModel):
    id: UUID
    status: RightsRequest.Status
    received_on: date
    due_on: date
    error: str = Field(description="Why the last try did not finish.")
    receipt: dict[str, Any] | None = Field(description="Issued once no data is found to remain.")

    @classmethod
    def from_model(cls, erasure: RightsRequest) -> Self:
        receipt = Receipt.objects.filter(erasure=erasure).first()
        values = {name: getattr(erasure, name) for name in cls.model_fields.keys() - {"receipt"}}
        return cls(**values, receipt=receipt.as_json() if receipt else None)


class HealthSchema(BaseModel):
    status: Literal["ok"] = "ok"


class ProblemSchema(BaseModel):
    type: str = Field(examples=["urn:muniment:invalid-request"])
    title: str
    status: int
    detail: str
