"""A continuation neither duplicates nor skips text, wherever the first attempt is truncated."""

import json
from dataclasses import replace

import httpx
import pytest
from hypothesis import assume, example, given
from hypothesis import strategies as st

from io_bindings.guard import guard
from sse_machine import StreamRejected
from sse_machine._validator.continuation import Continuation, choose_anchor
from sse_machine.testing import Answer, ContinuingModel
from sse_machine.testing._answer import reply_of
from sse_machine.testing._request import ReceivedRequest
from sse_machine.testing._writing import BodyWriter
from tests.support import BASE_URL, CALLS, TOOLS, get_tool_calls, run_response

PATHS = {"chat": "/chat/completions", "messages": "/messages", "responses": "/responses"}
WORDS = st.sampled_from(["\U0001f600", "\U0001f4be", "é", "数据", "unbreakable", "x", " ", "\n\n"])
PHRASES = st.sampled_from(
    ["ab", "na ", "Row 1: none.\n", "All work and no play makes a dull day. "]
)
dialects = st.sampled_from([*PATHS])
compliant_behaviors = st.sampled_from(["repeat_anchor", "restart_before_anchor"])


def split_at_code_unit(text, offset):
    """Return two strings, which end and start with half a surrogate pair if `offset` splits one."""
    units = text.encode("utf-16-le")
    halves = units[: 2 * offset], units[2 * offset :]
    return [half.decode("utf-16-le", "surrogatepass") for half in halves]


def continue_after(text, offset, dialect, behavior):
    """Return what the client assembles if the first attempt ends after `offset` code units."""
    answer, writer = Answer(text, tool_calls=CALLS, piece_size=7), BodyWriter(dialect)
    first = replace(reply_of(answer), text=(split_at_code_unit(text, offset)[0],), calls=())
    truncated = [b"".join(map(writer.event, writer.script.stream(first).opening))]

    def respond(request):
        received = ReceivedRequest("1.1", request.url.path, {}, request.read())
        reply = reply_of(ContinuingModel(answer, behavior)(received).body)
        deltas = (half for delta in reply.text for half in split_at_code_unit(delta, 3) if half)
        events = writer.events(writer.script.stream(replace(reply, text=(*deltas,))))
        headers = {"content-type": "text/event-stream", "retry-after-ms": "0"}
        return httpx.Response(
            200, headers=headers, content=iter([truncated.pop()] if truncated else events)
        )

    key = "input" if dialect == "responses" else "messages"
    body = {"model": "m", "stream": True, "store": False, "tools": TOOLS}
    body[key] = [{"role": "user", "content": "Go."}]
    client = httpx.Client(transport=httpx.MockTransport(respond))
    with guard(client, retries=1, continue_text=True, contracts=()):
        content = client.post(BASE_URL + PATHS[dialect], content=json.dumps(body)).content
    verdict = run_response([content], None, dialect=dialect)[-1]
    return verdict.text, get_tool_calls(verdict)


@given(st.lists(WORDS, min_size=1, max_size=30), st.integers(1, 200), dialects, compliant_behaviors)
@example(["x", "\U0001f600"], 2, "chat", "repeat_anchor")
@example(["\U0001f600"], 1, "messages", "repeat_anchor")
@example(["unbreakable"], 4, "responses", "repeat_anchor")
def test_a_truncation_may_split_a_word_or_a_surrogate_pair(words, offset, dialect, behavior):
    text = "".join(f"{word}{index}" for index, word in enumerate(words))
    assert continue_after(text, offset % (len(text) + 1) or 1, dialect, behavior) == (text, CALLS)


@given(PHRASES, st.integers(2, 12), st.integers(1, 500), dialects, compliant_behaviors)
def test_text_that_repeats_itself_is_exact_or_rejected(phrase, count, offset, dialect, behavior):
    """A legitimate repetition of the anchor looks like a restart, so it may be rejected."""
    text = f"List: {phrase * count}End."
    try:
        result = continue_after(text, offset % len(text) or 1, dialect, behavior)
    except StreamRejected as error:
        assert error.verdict.observation.rule == "text_repeated"
    else:
        assert result == (text, CALLS)


@given(st.lists(WORDS | PHRASES, max_size=60).map("".join))
def test_the_anchor_is_a_suffix_that_occurs_once(text):
    assume(text.strip())
    anchor = choose_anchor(text)
    assert text.find(anchor) == len(text.rstrip()) - len(anchor)
    assert len(anchor) >= min(len(text.strip()), 20)


@pytest.mark.parametrize(
    ("forwarded", "text", "expected"),
    [
        ("I", " I will look.", 2),
        ("I", "Sure, I will continue: I will look.", "anchor_missing"),
        ("The", " sky is blue. The reason is scattering.", "anchor_missing"),
        ("I a", "I a I am here.", "text_repeated"),
        ("the", "the theory holds.", 3),
    ],
)
def test_a_short_anchor_must_start_the_text(forwarded, text, expected):
    continuation = Continuation(forwarded, choose_anchor(forwarded), False, False)
    assert continuation.find_offset(text, is_final=True) == expected
