"""Valid streams in non-canonical forms: what an SDK assembles from them, and what is sent back."""

import json

import pytest

from sse_machine import Relay
from sse_machine.testing import Answer
from tests.sse_machine.downstream.assembly import (
    assemble_calls,
    build_scripted_client,
    get_validated_calls,
)
from tests.sse_machine.validator.cases import build_request
from tests.support import (
    BASE_URL,
    CALLS,
    DONE,
    FINISH,
    HTTP2,
    STOP,
    call,
    chunk,
    data,
    fragment,
    get_tool_calls,
    text,
    validate_response,
)


def build_item_event(action, index, **item):
    return data({"type": f"response.output_item.{action}", "output_index": index, "item": item})


def build_search_events(name, closing_type="search_results"):
    return [
        build_item_event("added", 0, type="function_call", id="fc_s", call_id="s", name=name),
        data({"type": "response.function_call_arguments.delta", "output_index": 0, "delta": "{}"}),
        build_item_event("done", 0, type=closing_type, results=[]),
    ]


def insert_search(answer, search_events):
    start_event, *others = answer.events("responses")
    for index in (2, 1, 0):
        old, new = (b'"output_index":%d' % each for each in (index, index + 1))
        others = [event.replace(old, new) for event in others]
    return [start_event, *search_events, *others]


PLACEHOLDER = [
    build_item_event(action, 0, type="reasoning", id="rs_0", summary=[])
    for action in ("added", "done")
]
STREAMS = {
    "blank delta": ("chat", [call(None, "clear_cache"), fragment(""), FINISH, DONE]),
    "split name": (
        "chat",
        [call("", "clear"), fragment("", "_cache"), fragment("{}"), FINISH, DONE],
    ),
    "placeholder": ("responses", PLACEHOLDER + Answer(tool_calls=CALLS).events("responses")),
    "search": (
        "responses",
        insert_search(Answer(tool_calls=CALLS), build_search_events("search_web")),
    ),
    "search and text": (
        "responses",
        insert_search(Answer("Found."), build_search_events("search_web")),
    ),
}


def relay_events(events):
    request = build_request("responses")
    relay = Relay.for_request(request.url, request.content)
    return relay.begin(HTTP2) + b"".join(map(relay.feed, events)) + relay.end()


@pytest.mark.parametrize("name", STREAMS)
def test_an_sdk_assembles_the_validated_calls(name):
    dialect, events = STREAMS[name]
    body = json.loads(build_request(dialect).content)
    body = {key: body[key] for key in ("model", "tools")}
    client, verdicts = build_scripted_client(events)
    calls = assemble_calls(client, dialect, BASE_URL, body)
    [verdict] = verdicts
    assert verdict.ok and calls == get_validated_calls(verdict)
    assert bool(calls) == (name != "search and text")
    assert "rs_0" not in json.dumps(verdict.to_messages())


@pytest.mark.parametrize("name", ["search", "search and text"])
def test_no_client_receives_a_hosted_search_as_a_call(name):
    received = relay_events(STREAMS[name][1])
    assert b"search_web" not in received and received.count(b"search_results") >= 2
    assert get_tool_calls(
        validate_response(received, request=build_request("responses"))
    ) == CALLS * (name == "search")


@pytest.mark.parametrize(
    "events", [build_search_events("remove"), build_search_events("search_web", "message")]
)
def test_any_other_call_that_closes_as_another_item_is_rejected(events):
    verdict = validate_response(
        *insert_search(Answer("Found."), events), request=build_request("responses")
    )
    assert verdict.observation.rule == "unclosed_call"


def test_a_search_after_a_call_is_removed_from_the_buffered_events():
    *events, terminal_event = Answer(tool_calls=CALLS).events("responses")
    search = [
        each.replace(b'"output_index": 0', b'"output_index": 2')
        for each in build_search_events("search_web")
    ]
    received = relay_events([*events, *search, terminal_event])
    assert b"search_web" not in received and b"search_results" in received
    assert get_tool_calls(validate_response(received, request=build_request("responses"))) == CALLS


def test_an_empty_reasoning_item_is_forwarded_if_no_start_event_follows():
    assert b"rs_0" in relay_events(PLACEHOLDER + Answer("Hi.").events("responses")[2:])
    delta = data({"type": "response.output_text.delta", "output_index": 1, "delta": "Hi."})
    received = relay_events([*PLACEHOLDER, delta])
    assert received.index(b"rs_0") < received.index(b"Hi.")


THINKING_PART = {
    "type": "thinking",
    "thinking": [{"type": "text", "text": "Hm."}],
    "signature": "s",
}


@pytest.mark.parametrize(
    ("delta", "fields"),
    [
        ({"reasoning": "Hm."}, {"reasoning": "Hm."}),
        ({"reasoning": "Hm.", "reasoning_content": "Hm."}, {"reasoning_content": "Hm."}),
        ({"thought_signature": "s"}, {"thought_signature": "s"}),
        (
            {"content": [THINKING_PART]},
            {"content": [THINKING_PART, {"type": "text", "text": "Hi."}]},
        ),
    ],
)
def test_thinking_is_sent_back_in_the_field_in_which_it_came(delta, fields):
    expected = [{"role": "assistant", "content": "Hi.", **fields}]
    assert (
        validate_response(text(""), chunk(delta), text("Hi."), STOP, DONE).to_messages() == expected
    )


def test_cohere_reports_reasoning_tokens():
    delta = {"finish_reason": "COMPLETE", "usage": {"tokens": {"reasoning_tokens": 3}}}
    verdict = validate_response(
        data({"type": "message-end", "delta": delta}), request=build_request("cohere")
    )
    assert verdict.usage.reasoning_tokens == 3
