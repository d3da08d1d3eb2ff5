"""All of the validator's input, collected once when parsing stops.

A snapshot holds content. `observe` creates the content-free copy that may be logged and stored.
"""

from typing import Any

from .._dialects.dialect import Dialect
from .._dialects.state import ParserState
from .._http.body import Body
from .._http.head import ResponseHead, declared_length, framing_class, is_success, protocol_class
from .._types.constructors import create_mutable_class
from .._types.enums import (
    Cause,
    CompletionBasis,
    ContractCheck,
    Failure,
    LengthRelation,
    ReadOutcome,
    TailKind,
)
from .._types.finish import NATURAL_FINISHES, FinishCategory
from .._types.limits import Policy
from .._types.rules import RULE_OUTCOMES, Rule
from .._types.spec import CallSpec, DeclaredTools
from .continuation import Continuation
from .observation import MAX_BYTE_COUNT, MAX_COUNT, MAX_STATUS, BodyBoundary, Observation

_MutableBoundary = create_mutable_class(BodyBoundary)
_MutableObservation = create_mutable_class(Observation)


class ResponseSnapshot:
    """The machine assigns the attributes that are declared here, and `__init__` the others."""

    dialect: Dialect
    policy: Policy
    cause: Cause | None
    continuation: Continuation | None
    tail_kind: TailKind
    tail_count: int
    has_json_outside_data: bool
    frame_loss: Rule | None  # the evidence of a lost frame that may belong to a call
    is_wrong_dialect: bool
    is_empty: bool  # the body ended cleanly before any data, as a truncated one may
    is_relayed: bool  # an SDK will assemble the response from the same events
    is_non_model: bool  # a non-model endpoint responded, and nothing was parsed
    boundary: BodyBoundary | None

    __slots__ = (
        "boundary",
        "cause",
        "continuation",
        "dialect",
        "failure",
        "frame_loss",
        "has_json_outside_data",
        "has_terminal_event",
        "head",
        "is_at_token_cap",
        "is_empty",
        "is_non_model",
        "is_proven",
        "is_relayed",
        "is_stopped_early",
        "is_wrong_dialect",
        "outcome",
        "parsed",
        "policy",
        "read_violation",
        "spec",
        "tail_count",
        "tail_kind",
    )

    def __init__(
        self,
        parsed: ParserState,
        spec: CallSpec | None,
        head: ResponseHead | None,
        outcome: ReadOutcome,
        read_violation: Rule | None,
    ) -> None:
        self.parsed, self.head = parsed, head
        self.spec = spec = parsed.echoed_spec or spec
        self.read_violation = read_violation  # the rule that stopped the reading
        # The failure that stopped it, or `None` after a terminal event or a clean EOF.
        self.failure = RULE_OUTCOMES[read_violation][0] if read_violation else None
        if outcome is ReadOutcome.CANCELLED:
            self.failure = Failure.CANCELLED
        self.outcome = outcome if is_success(head) else ReadOutcome.NOT_READ
        # By a stream's terminal event, or by a complete and final document.
        self.is_proven = self.outcome is ReadOutcome.DONE_MARKER
        self.has_terminal_event = self.is_proven and not parsed.is_document
        self.is_at_token_cap = bool(spec and spec.token_caps and _is_at_token_cap(parsed, spec))
        # The provider stopped the model, so a further call may be missing.
        self.is_stopped_early = (
            self.is_at_token_cap
            or parsed.has_unfinished_item
            or not parsed.finish_categories <= NATURAL_FINISHES
        )

    @property
    def declared_tools(self) -> DeclaredTools:
        return self.spec.tools if self.spec else {}

    @property
    def has_hit_token_limit(self) -> bool:
        return FinishCategory.LIMIT in self.parsed.finish_categories or self.is_at_token_cap

    @property
    def has_call_among_choices(self) -> bool:
        """An SDK joins the fragments of all choices in its own way, which cannot be validated."""
        parsed = self.parsed
        is_joined = (
            self.is_relayed and self.spec and self.spec.many_choices and not parsed.is_document
        )
        return parsed.tool_in_other_choice or bool(is_joined and parsed.tool_seen)


def _is_at_token_cap(parsed: ParserState, spec: CallSpec) -> bool:
    """Some gateways relabel a token limit as `tool_calls`, but their usage still shows it.

    Only an exact match counts: providers that count reasoning separately do exceed the cap.
    """
    if spec.many_choices and parsed.multiple_choices:
        return False  # the count is a sum over the choices, and the cap is for each
    count = parsed.usage and parsed.usage.output_tokens  # a server that does not count reports 0
    return bool(count and count in spec.token_caps)


def observe(
    snapshot: ResponseSnapshot,
    basis: CompletionBasis | None,
    failed_check: ContractCheck | None,
    rule: Rule | None,
) -> Observation:
    parsed, head = snapshot.parsed, snapshot.head
    is_complete_document = snapshot.is_proven and parsed.is_document
    observation: Any = _MutableObservation()
    observation.read_outcome = ReadOutcome.CLEAN_EOF if is_complete_document else snapshot.outcome
    observation.http_status = min(max(0, head.status), MAX_STATUS) if head else None
    observation.tail_event_kind = snapshot.tail_kind
    observation.tail_event_count = min(snapshot.tail_count, MAX_COUNT)
    observation.finish_class = parsed.finish_class
    observation.finish_count = min(parsed.finish_count, MAX_COUNT)
    observation.fragments_after_finish = parsed.fragments_after_finish
    observation.multiple_choices = parsed.multiple_choices
    observation.usage_present = parsed.usage is not None
    observation.tool_call_count = min(len(parsed.calls), MAX_COUNT)
    observation.completion_basis = basis
    observation.contract_check = failed_check
    observation.body_boundary = snapshot.boundary
    observation.rule = rule
    observation.__class__ = Observation
    return observation  # type: ignore[no-any-return]


def body_boundary(head: ResponseHead, body: Body, eof_seen: bool) -> BodyBoundary:
    length, is_saturated = declared_length(head), body.size >= MAX_BYTE_COUNT
    is_decompressed = body.encoded and body.readable
    relation = LengthRelation.UNKNOWN
    if length is not None and eof_seen and not is_decompressed and not is_saturated:
        relation = LengthRelation.MATCH if length == body.size else LengthRelation.MISMATCH
    boundary: Any = _MutableBoundary()
    boundary.protocol_class = protocol_class(head)
    boundary.framing_class = framing_class(head)
    boundary.declared_length_known = length is not None
    boundary.bytes_read = min(body.size, MAX_BYTE_COUNT)
    boundary.bytes_saturated = is_saturated
    boundary.eof_seen = eof_seen
    boundary.length_relation = relation
    boundary.uncompressed = is_decompressed
    boundary.__class__ = BodyBoundary
    return boundary  # type: ignore[no-any-return]
