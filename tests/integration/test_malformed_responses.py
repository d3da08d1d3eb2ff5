"""Each kind of malformed response that ends normally, through the guard and through the proxy."""

from contextlib import suppress

import httpx

from io_bindings.guard import guard
from io_bindings.testing import Provider
from sse_machine import StreamRejected
from sse_machine.testing import Answer, Turn
from tests.io_bindings.proxy.conftest import *  # noqa: F403 - the proxy's fixtures
from tests.sse_machine.validator.cases import (
    FORCING_FIELDS,
    JSON_FIELDS,
    SERIAL_FIELDS,
    build_request,
    each_dialect,
    each_mode,
)

CALL = ("remove", {"path": "/srv/tmp/cache/old"})
FORM_RULES = {
    "call left as markup": "unparsed_call",
    "arguments left as markup": "unparsed_arguments",
    "delimiter in an argument": "delimiter_in_arguments",
    "index gap": "index_gap",
    "marker after a running count": "running_output_count",
    "error after the marker": "late_error",
    "frame lost after its event line": "event_without_data",
    "frame lost up to its last bytes": "non_field_line",
    "frame lost in a comment": "absorbed_data_line",
}
# Where the loss also breaks the call itself, these rules come first.
EARLIER_RULES = {"restatement_mismatch", "blank_arguments", "unclosed_call"}


def list_cases(dialect, streamed):
    """Each case's expected rules, request fields and turn."""
    for form in Answer(tool_calls=[CALL], piece_size=2).damaged(dialect, streamed=streamed):
        if rule := FORM_RULES.get(form.name):
            yield {rule, *EARLIER_RULES}, {}, Turn(form.body, whole=not streamed)
    cases = {
        "unparsed_call": ({}, Answer("<function=remove>")),
        "truncated_json": (JSON_FIELDS[dialect], Answer('{"a": "b', hit_token_limit=True)),
        "repeated_call": (SERIAL_FIELDS.get(dialect), Answer(tool_calls=[CALL, CALL])),
        "truncated_before_forced_call": (
            FORCING_FIELDS.get(dialect),
            Answer("I", hit_token_limit=True),
        ),
    }
    for rule, (fields, answer) in cases.items():
        if fields is not None:
            yield {rule}, fields, Turn(answer, whole=not streamed)


def read_response(client, request):
    """The bytes that arrive, and the rejection if one is raised."""
    received = b""
    try:
        with (
            suppress(httpx.RemoteProtocolError),  # the proxy may abort the connection
            client.stream("POST", request.url, content=request.content) as response,
        ):
            for data in response.iter_bytes():
                received += data
    except StreamRejected as error:
        return received, error.verdict
    return received, None


@each_dialect
@each_mode
def test_the_guard_rejects_each_kind(dialect, streamed):
    cases, verdicts = list(list_cases(dialect, streamed)), []
    with Provider(*(turn for *_, turn in cases)) as provider, httpx.Client() as client:
        guard(client, on_verdict=verdicts.append)
        for rules, fields, _ in cases:
            request = build_request(dialect, streamed, fields, base_url=provider.base_url)
            received, raised_verdict = read_response(client, request)
            assert verdicts.pop().observation.rule in rules
            assert raised_verdict or b"sse-machine: " in received
            assert b'"remove"' not in received


@each_dialect
@each_mode
def test_the_proxy_rejects_each_kind(serve, http, dialect, streamed):
    cases = list(list_cases(dialect, streamed))
    with Provider(*(turn for *_, turn in cases)) as provider:
        base_url = f"{serve(provider)}/v1"
        for rules, fields, _ in cases:
            received, _ = read_response(
                http, build_request(dialect, streamed, fields, base_url=base_url)
            )
            assert b'"remove"' not in received, rules
            # In chat, the proxy may abort the stream in place of the error event.
            is_aborted = dialect == "chat" and streamed and b"[DONE]" not in received
            assert b"sse-machine: " in received or is_aborted, rules
