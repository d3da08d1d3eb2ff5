"""Each joiner on the less common shapes of events. The simulation covers the common ones."""

import json

import pytest

from sse_machine._dialects import find_dialect


def join(dialect, *attempts, skip_count=0):
    """Return the events that a client gets. Each later attempt is of a changed request."""
    joiner, output = find_dialect(dialect).joiner(), []
    for index, events in enumerate(attempts):
        joiner.begin_attempt(is_request_changed=index > 0)
        joiner.skip_count = skip_count if index else 0
        for event in events:
            name, fields = event if isinstance(event, tuple) else (b"", event)
            output += joiner.join(name, json.dumps(fields).encode())
    return [json.loads(data) for _, data in output]


def join_deltas(*attempts, **options):
    chunks = ([{"choices": [{"index": 0, "delta": delta}]} for delta in each] for each in attempts)
    deltas = (chunk["choices"][0]["delta"] for chunk in join("chat", *chunks, **options))
    return [delta for delta in deltas if delta]


def build_detail(detail_format):
    entry = {"type": "reasoning.text", "text": "Hm.", "format": detail_format}
    return {"reasoning": "Hm.", "reasoning_details": [entry]}


def test_chat_thinking_stays_in_one_delta_with_its_details():
    signed, text = build_detail("anthropic-claude-v1"), {"content": "Hi."}
    assert join_deltas([signed]) == []
    assert join_deltas([signed, {"reasoning": "!"}, text]) == [signed, {"reasoning": "!"}, text]
    assert join_deltas([], [signed, text]) == [{"reasoning": "Hm."}, text]


def test_chat_thinking_that_gets_no_signature_stays_live():
    assert join_deltas([build_detail("unknown")]) == [build_detail("unknown")]


def test_chat_role_precedes_deferred_thinking():
    blocks = {"thinking_blocks": [{"type": "thinking", "thinking": "Hm.", "signature": "s"}]}
    deltas = join_deltas([{"role": "assistant", "content": "Hi.", **blocks}])
    assert deltas == [{"role": "assistant", **blocks}, {"content": "Hi."}]


def test_chat_continuation_drops_bound_thinking_in_provider_fields():
    blocks = [{"type": "thinking", "thinking": "Hm.", "signature": "s"}]
    deltas = join_deltas([], [{"provider_specific_fields": {"thinking_blocks": blocks}}])
    assert deltas == [{"provider_specific_fields": {"thinking_blocks": []}}]


def test_chat_content_parts_are_joined():
    thinking, reference = {"type": "thinking", "thinking": []}, {"type": "reference"}
    first = [thinking, {"type": "text", "text": "One"}]
    second = [
        thinking,
        {"type": "text", "text": "On"},
        {"type": "text", "text": "e two"},
        reference,
    ]
    assert join_deltas([{"content": first}], [{"content": second}], skip_count=3) == [
        {"content": first},
        {"content": [{"type": "text", "text": " two"}, reference]},
    ]


@pytest.mark.parametrize(
    ("dialect", "event"),
    [
        ("gemini", {"usageMetadata": {"totalTokenCount": 3}}),
        ("ollama", {"done": True}),
        ("ollama", {"message": {"role": "assistant"}}),
        ("responses", {"type": "keepalive"}),
    ],
)
def test_an_event_without_output_is_unchanged(dialect, event):
    assert join(dialect, [event]) == [event]


def test_converse_starts_no_block_before_it_has_text():
    assert join("converse", [(b"contentBlockStart", {"contentBlockIndex": 0, "start": {}})]) == []


def test_messages_text_in_a_start_event_extends_the_interrupted_block():
    def build_start(index, text):
        block = {"type": "text", "text": text}
        return {"type": "content_block_start", "index": index, "content_block": block}

    start, *deltas = join(
        "messages", [build_start(0, "One")], [build_start(1, "One two")], skip_count=3
    )
    assert start == build_start(0, "")
    assert [(each["index"], each["delta"]["text"]) for each in deltas] == [(0, "One"), (0, " two")]


CREATED = {"type": "response.created", "response": {"id": "resp_1"}}


def build_message(item_id, text):
    content = [{"type": "output_text", "text": text}] if text else []
    return {"id": item_id, "type": "message", "content": content}


def build_message_events(item_id, text, **address):
    """The item's start, one delta and its end. Only the start has an `output_index`."""
    return [
        {"type": "response.output_item.added", "item": build_message(item_id, ""), **address},
        {"type": "response.output_text.delta", "item_id": item_id, "delta": text},
        {"type": "response.output_item.done", "item": build_message(item_id, text)},
    ]


def build_completed(*output):
    return {"type": "response.completed", "response": {"id": "resp_2", "output": output}}


def summarize(events):
    """Return the text of the deltas, and the id and text of each item in the final output."""
    deltas = "".join(event.get("delta", "") for event in events)
    output = events[-1]["response"]["output"]
    assert events[-1]["response"]["id"] == "resp_1"
    return deltas, [(item["id"], item["content"][0]["text"]) for item in output]


@pytest.mark.parametrize("address", [{}, {"output_index": 0}])
def test_responses_items_are_matched_by_id_and_no_id_is_used_twice(address):
    first = [CREATED, *build_message_events("msg_1", "One", **address)]
    second = [CREATED, *build_message_events("msg_1", "One two", **address), build_completed()]
    events = join("responses", first, second, skip_count=3)
    assert summarize(events) == ("One two", [("msg_1", "One"), ("msg_1_1", " two")])


@pytest.mark.parametrize(
    "second",
    [
        [build_message_events("msg_2", "One two")[2], build_completed()],
        [build_completed(build_message("msg_2", "One two"), {"type": "reasoning"})],
    ],
    ids=["only in the item's end", "only in the final output"],
)
def test_responses_text_without_deltas_is_continued(second):
    first = [CREATED, *build_message_events("msg_1", "One")[:2]]
    events = join("responses", first, second, skip_count=3)
    assert summarize(events) == ("One two", [("msg_1", "One two")])


def test_responses_message_whose_part_is_closed_gets_only_its_end():
    added, delta, _ = build_message_events("msg_1", "One")
    part_done, other = (
        {"type": f"response.{name}", "item_id": "msg_1"} for name in ("content_part.done", "other")
    )
    events = join("responses", [CREATED, added, delta, part_done, other], [build_completed()])
    assert [event["type"] for event in events[-2:]] == [
        "response.output_item.done",
        "response.completed",
    ]
    assert summarize(events) == ("One", [("msg_1", "One")])


def test_responses_leading_white_space_waits_for_text():
    added, space, _ = build_message_events("msg_1", " ")
    events = join("responses", [added, space, space | {"delta": "One"}])
    assert [event["delta"] for event in events[1:]] == [" One"]


@pytest.mark.parametrize("fields", [{}, {"encrypted_content": "x"}], ids=["unsigned", "repeated"])
def test_responses_reasoning_is_delivered_once(fields):
    item = {"id": "rs_1", "type": "reasoning", **fields}
    done = {"type": "response.output_item.done", "output_index": 0, "item": item}
    events = join("responses", [CREATED, done], [done, build_completed(item)])
    assert events[:-1] == [CREATED, done] and events[-1]["response"]["output"] == [item]


def build_converse_delta(**delta):
    return b"contentBlockDelta", {"contentBlockIndex": 0, "delta": delta}


REASONING = build_converse_delta(reasoningContent={"text": "Hm.", "signature": "s"})


def test_converse_text_is_live_after_reasoning_at_its_index():
    events = join("converse", [REASONING, build_converse_delta(text="One")])
    assert events == [
        REASONING[1],
        {"contentBlockIndex": 0},
        {"contentBlockIndex": 1, "delta": {"text": "One"}},
    ]


def test_converse_keeps_a_call_at_the_index_of_dropped_reasoning():
    start = {"contentBlockIndex": 0, "start": {"toolUse": {"name": "remove"}}}
    assert join("converse", [], [REASONING, (b"contentBlockStart", start)]) == [start]


def test_converse_citation_stays_in_its_text_block():
    deltas = [build_converse_delta(text="One"), build_converse_delta(citation={"title": "A"})]
    assert join("converse", deltas) == [event for _, event in deltas]


def build_block_start(index, **block):
    return {"type": "content_block_start", "index": index, "content_block": block}


@pytest.mark.parametrize(
    "following",
    [
        build_block_start(1, type="tool_use", name="remove"),
        build_block_start(1, type="text", text="One"),
        {"type": "message_stop"},
    ],
)
def test_signed_thinking_without_a_stop_event_precedes_what_follows(following):
    thinking = build_block_start(0, type="thinking", thinking="Hm.", signature="s")
    first, second, *_ = join("messages", [thinking, following])
    assert (first, second["type"]) == (thinking, following["type"])
    assert thinking not in join("messages", [], [thinking, following])


def test_white_space_after_a_stopped_block_starts_no_block():
    stop = {"type": "content_block_stop", "index": 0}
    first = [build_block_start(0, type="text", text="One."), stop]
    second = [build_block_start(0, type="text", text="One.\n\n"), stop]
    assert join("messages", first, second, skip_count=4) == join("messages", first)


def build_cohere_event(event_type, **message):
    return {"type": event_type, "index": 0, "delta": {"message": message}}


@pytest.mark.parametrize(
    "content",
    [
        {"text": "One", "thinking": None},
        {"text": "One", "thinking": ""},
        {"text": None, "thinking": "Hm."},
        {"text": "One", "thinking": "Hm."},
    ],
)
def test_cohere_delta_may_have_both_keys(content):
    event = build_cohere_event("content-delta", content=content)
    assert join("cohere", [event]) == [event]


def test_cohere_citations_of_a_continuation_point_into_the_joined_text():
    def build_citation(start, end, **fields):
        citation = {"start": start, "end": end, **fields}
        return [build_cohere_event("citation-start", citations=citation), {"type": "citation-end"}]

    first = [build_cohere_event("content-delta", content={"text": "Zero one"})]
    second = [build_cohere_event("content-delta", content={"text": "one two"})]
    second += [*build_citation(0, 3), *build_citation(4, 7), *build_citation(4, 7, type="PLAN")]
    assert join("cohere", first, second, skip_count=3)[2:] == build_citation(9, 12)


@pytest.mark.parametrize(
    ("dialect", "build_event"),
    [
        ("ollama", lambda text: {"message": {"content": text}}),
        ("gemini", lambda text: {"candidates": [{"content": {"parts": [{"text": text}]}}]}),
    ],
)
def test_a_token_that_is_sent_as_a_number_counts_as_text(dialect, build_event):
    events = join(dialect, [build_event(0)], [build_event(123), build_event("4")], skip_count=2)
    assert events == [*map(build_event, (0, "3", "4"))]


def test_gemini_keeps_a_call_whose_part_has_repeated_text():
    part = {"text": "One", "functionCall": {"name": "remove"}}
    [event] = join("gemini", [], [{"candidates": [{"content": {"parts": [part]}}]}], skip_count=3)
    assert event["candidates"][0]["content"]["parts"] == [part | {"text": ""}]


def test_chat_thinking_precedes_a_finish_reason_without_a_delta():
    thinking = {"index": 0, "delta": build_detail("anthropic-claude-v1")}
    finish = {"choices": [{"index": 0, "finish_reason": "stop"}]}
    *_, flushed, last = join("chat", [{"choices": [thinking]}, finish])
    assert (flushed["choices"][0]["delta"], last) == (thinking["delta"], finish)


@pytest.mark.parametrize("name", ["added", "done"])
def test_responses_item_event_without_an_item_is_dropped(name):
    event = {"type": f"response.output_item.{name}", "output_index": 0}
    assert join("responses", [CREATED, event]) == [CREATED]


def test_responses_text_of_an_item_that_was_never_added_is_continued():
    part = {"type": "response.content_part.added", "part": {"type": "output_text"}}
    first = [CREATED, part | {"item_id": "msg_1"}, build_message_events("msg_1", "One")[1]]
    second = [*build_message_events("msg_2", "One two"), build_completed()]
    events = join("responses", first, second, skip_count=3)
    assert summarize(events) == ("One two", [("msg_1", "One two")])


def test_responses_text_is_not_repeated_by_an_end_with_another_id():
    first = [CREATED, *build_message_events("msg_1", "One")[:2]]
    done = build_message_events("msg_3", "One two")[2]
    second = [*build_message_events("msg_2", "One two")[:2], done, build_completed()]
    assert summarize(join("responses", first, second, skip_count=3))[0] == "One two"


@pytest.mark.parametrize("event_name", ["output_text.annotation.added", "refusal.delta"])
@pytest.mark.parametrize("event_count", [1, 3], ids=["after a start", "after a message"])
def test_responses_message_that_continues_no_text_keeps_its_events(event_name, event_count):
    first = [CREATED, *build_message_events("msg_1", "One")[:event_count]]
    added, _, done = build_message_events("msg_2", "")
    event = {"type": f"response.{event_name}", "item_id": "msg_2"}
    events = join("responses", first, [added, event, done])
    assert [each["type"] for each in events[-3:]] == [added["type"], event["type"], done["type"]]


def test_responses_message_that_ends_after_a_call_is_closed_once():
    added, delta, done = build_message_events("msg_2", "Two")
    call = {"type": added["type"], "item": {"id": "fc_1", "type": "function_call"}}
    first = [CREATED, *build_message_events("msg_1", "One")]
    events = join("responses", first, [added, delta, call, done])
    assert [each["item"]["id"] for each in events if each["type"] == done["type"]] == [
        "msg_1",
        "msg_2",
    ]


def test_half_a_surrogate_pair_waits_for_the_other_half():
    deltas = join_deltas([{"content": "A\ud83d"}, {"content": "\ude00"}])
    assert deltas == [{"content": "A"}, {"content": "\U0001f600"}]
