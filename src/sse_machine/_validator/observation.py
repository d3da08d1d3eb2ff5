"""The observation behind a verdict: enums, bounded counts and flags, so it can hold no content."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import msgspec

from .._types.enums import (
    CompletionBasis,
    ContractCheck,
    FinishClass,
    FramingClass,
    LengthRelation,
    ProtocolClass,
    ReadOutcome,
    TailKind,
)
from .._types.rules import Rule

MAX_COUNT = 10_000
MAX_BYTE_COUNT = 32 * 1024 * 1024 + 1
MAX_STATUS = 999


@dataclass(frozen=True, slots=True, kw_only=True)
class BodyBoundary:
    """How the HTTP body was framed, and whether it ended where its framing specified."""

    protocol_class: ProtocolClass
    framing_class: FramingClass
    declared_length_known: bool
    bytes_read: int
    bytes_saturated: bool
    eof_seen: bool
    length_relation: LengthRelation
    uncompressed: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class Observation:
    """What was seen at each layer. Safe to log, store and share."""

    read_outcome: ReadOutcome
    http_status: int | None
    tail_event_kind: TailKind
    tail_event_count: int
    finish_class: FinishClass
    finish_count: int
    fragments_after_finish: bool
    multiple_choices: bool
    usage_present: bool
    tool_call_count: int
    completion_basis: CompletionBasis | None
    contract_check: ContractCheck | None
    body_boundary: BodyBoundary | None
    rule: Rule | None = None

    def to_dict(self) -> dict[str, Any]:
        plain: dict[str, Any] = msgspec.to_builtins(self)
        return plain

    @staticmethod
    def sanitize(untrusted: Mapping[str, Any]) -> Observation:
        """Build a fresh observation from known keys only, whatever the mapping holds."""
        get = untrusted.get
        status, boundary = get("http_status"), get("body_boundary")
        basis, check, rule = get("completion_basis"), get("contract_check"), get("rule")
        return Observation(
            read_outcome=_sanitize_enum(get("read_outcome"), ReadOutcome.UNKNOWN),
            http_status=_sanitize_count(status, MAX_STATUS) if type(status) is int else None,
            tail_event_kind=_sanitize_enum(get("tail_event_kind"), TailKind.UNKNOWN),
            tail_event_count=_sanitize_count(get("tail_event_count"), MAX_COUNT),
            finish_class=_sanitize_enum(get("finish_class"), FinishClass.UNKNOWN),
            finish_count=_sanitize_count(get("finish_count"), MAX_COUNT),
            fragments_after_finish=get("fragments_after_finish") is True,
            multiple_choices=get("multiple_choices") is True,
            usage_present=get("usage_present") is True,
            tool_call_count=_sanitize_count(get("tool_call_count"), MAX_COUNT),
            completion_basis=None
            if basis is None
            else _sanitize_enum(basis, CompletionBasis.UNKNOWN),
            contract_check=None if check is None else _sanitize_enum(check, ContractCheck.UNKNOWN),
            body_boundary=_sanitize_boundary(boundary) if isinstance(boundary, Mapping) else None,
            rule=None if rule is None else _sanitize_enum(rule, Rule.UNKNOWN),
        )


def _sanitize_boundary(untrusted: Mapping[str, Any]) -> BodyBoundary:
    get = untrusted.get
    return BodyBoundary(
        protocol_class=_sanitize_enum(get("protocol_class"), ProtocolClass.OTHER),
        framing_class=_sanitize_enum(get("framing_class"), FramingClass.UNKNOWN),
        declared_length_known=get("declared_length_known") is True,
        bytes_read=_sanitize_count(get("bytes_read"), MAX_BYTE_COUNT),
        bytes_saturated=get("bytes_saturated") is True,
        eof_seen=get("eof_seen") is True,
        length_relation=_sanitize_enum(get("length_relation"), LengthRelation.UNKNOWN),
        uncompressed=get("uncompressed") is True,
    )


def _sanitize_enum[E: StrEnum](value: object, fallback: E) -> E:
    try:
        return type(fallback)(value) if isinstance(value, str) else fallback
    except ValueError:
        return fallback


def _sanitize_count(value: object, maximum: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int | float):
        return 0
    return int(min(max(0, value), maximum))  # in this order, NaN becomes 0
