"""Prints a verdict: the outcome, the observation layer by layer, and the recommended action."""

from collections.abc import Iterator

from sse_machine import Failure, Observation, Verdict
from sse_machine._validator.descriptions import describe_cause

from .advice import CHECKS, get_advice
from .terminal import print_line, show_rows

_MAX_DISPLAY_LENGTH = 2000

Row = tuple[str, str]


def explain(verdict: Verdict, *, with_text: bool = True) -> None:
    show_headline(verdict)
    show_rows(iter_content_rows(verdict, with_text))
    print_line("\nEvidence", "bold")
    show_rows(iter_evidence_rows(verdict.observation))
    print_line("\nWhat to do", "bold")
    show_rows([(get_advice(verdict),)])


def show_headline(verdict: Verdict) -> None:
    if verdict.failure:
        print_line(f"{verdict.state.upper()} ({verdict.failure}): {verdict.error}", "bold red")
    else:
        basis = f" by {verdict.completion_basis}" if verdict.completion_basis else ""
        calls = _format_count(len(verdict.tool_calls), "tool call")
        print_line(
            f"{verdict.state.upper()}{basis}: {calls}", "bold green" if basis else "bold yellow"
        )


def iter_content_rows(verdict: Verdict, with_text: bool) -> Iterator[Row]:
    texts = {"thinking": verdict.thinking, "text": verdict.text} if with_text else {}
    for label, text in {**texts, "refusal": verdict.refusal}.items():
        if text:
            yield label, _truncate(text)
    for call in verdict.tool_calls:
        yield "call", _truncate(f"{call.name} {call.raw_arguments}")
    if error := verdict.provider_error:
        code = "" if error.code is None else f" (code {error.code})"
        yield "provider", _truncate(f"{error.message or 'no message'}{code}")
    if usage := verdict.usage:
        counts = {"in": usage.input_tokens, "out": usage.output_tokens}
        yield (
            "tokens",
            ", ".join(f"{n} {direction}" for direction, n in counts.items() if n is not None),
        )
    if verdict.attempts > 1:
        yield "attempts", str(verdict.attempts)
    if verdict.failure is Failure.INCOMPLETE_TOOL_CALL and verdict.cause:
        yield "cause", f"{verdict.cause}: {describe_cause(verdict.cause)}"
    if verdict.failure:
        wait = "" if verdict.retry_after is None else f", after {verdict.retry_after:g} s"
        yield "retryable", f"yes{wait}" if verdict.retryable else "no"


def iter_evidence_rows(observation: Observation) -> Iterator[Row]:
    if body := observation.body_boundary:
        yield (
            "HTTP",
            f"status {observation.http_status}, {body.protocol_class}, {body.framing_class}",
        )
        has_terminal_event = observation.read_outcome == "done_marker"
        unseen_end = (
            "read up to the terminal event" if has_terminal_event else "its end was not seen"
        )
        notes = [
            f"{'over ' if body.bytes_saturated else ''}{body.bytes_read:,} bytes",
            *(["decompressed"] if body.uncompressed else []),
            "its end was seen" if body.eof_seen else unseen_end,
            *([f"length {body.length_relation}"] if body.declared_length_known else []),
        ]
        yield "body", ", ".join(notes)
    else:
        yield "HTTP", "no response head, so nothing is known of the framing"
    events = _format_count(observation.tail_event_count, "event")
    tail = f"{events}, the last {observation.tail_event_kind}"
    yield "SSE", f"{tail}; reading ended with {observation.read_outcome}"
    notes = [
        f"{_format_count(observation.tool_call_count, 'tool call')} begun",
        f"finish reason {observation.finish_class}",
        "usage came" if observation.usage_present else "no usage",
        *([f"{observation.finish_count} finish chunks"] if observation.finish_count > 1 else []),
        *(["fragments after the finish"] if observation.fragments_after_finish else []),
        *(["several choices"] if observation.multiple_choices else []),
    ]
    yield "model", ", ".join(notes)
    if observation.rule:
        yield "rule", observation.rule
    if check := observation.contract_check:
        yield "contract", f"{check} fails. It requires that {CHECKS[check]}"
    elif observation.completion_basis == "route_contract_eof":
        yield "contract", "C1 to C9 hold"


def _format_count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _truncate(text: str) -> str:
    hidden = len(text) - _MAX_DISPLAY_LENGTH
    return (
        f"{text[:_MAX_DISPLAY_LENGTH]} [{hidden:,} more characters in --json]"
        if hidden > 0
        else text
    )
