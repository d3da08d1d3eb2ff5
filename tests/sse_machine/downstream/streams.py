"""Two calls, in the non-canonical forms of each dialect. The machine releases every one."""

import json

FIRST, SECOND = '{"path": "/srv/tmp/cache"}', '{"amount": 1500}'


def sse(*events):
    """Text is taken as it is. An object becomes an event, named if it has a type."""
    return "".join(each if isinstance(each, str) else _event(each) for each in events).encode()


def _event(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"


def as_data(event, name=None):
    return (f"event: {name}\n" if name else "") + f"data: {json.dumps(event)}\n\n"


def chunk(*fragments, finish=None, **delta):
    delta = {**delta, "tool_calls": list(fragments)} if fragments else delta
    return {
        "id": "c",
        "object": "chat.completion.chunk",
        "created": 1,
        "model": "m",
        "choices": [{"index": 0, "delta": delta, "finish_reason": finish}],
    }


def fragment(index, arguments, call_id=None, name=None, **others):
    start_fields = {"id": call_id, "type": "function"} if call_id else {}
    function = {"arguments": arguments, **({"name": name} if name else {})}
    event_index = {} if index is None else {"index": index}
    return {**event_index, **start_fields, "function": function, **others}


def delete(index=0, arguments=FIRST, **others):
    return fragment(index, arguments, "a", "delete_files", **others)


def pay(index=1, arguments=SECOND):
    return fragment(index, arguments, "b", "transfer")


DONE, FINISH = "data: [DONE]\n\n", chunk(finish="tool_calls")
_BOTH = chunk(delete(), pay())


def chat(*events):
    return sse(chunk(role="assistant", content="On it."), *events, FINISH, DONE)


_RESTATED = {"index": 0, "message": {"tool_calls": [delete(), pay()]}}
_CHAT = {
    "one index for both": chat(chunk(delete()), chunk(pay(0))),
    "no index": chat(chunk(delete(None)), chunk(pay(None))),
    "indexes from one": chat(chunk(delete(1)), chunk(pay(2))),
    "indexes with a gap": chat(chunk(delete()), chunk(pay(5))),
    "indexes as floats": chat(chunk(delete(0.0)), chunk(pay(1.0))),
    "repeated id and name": chat(chunk(delete(0, FIRST[:9])), chunk(delete(0, FIRST[9:]), pay())),
    "late id": chat(
        chunk(fragment(0, FIRST, name="delete_files")), chunk(fragment(0, "", "a"), pay())
    ),
    "no type": chat(chunk(delete(type=None), pay())),
    "interleaved": chat(chunk(delete(0, FIRST[:9]), pay()), chunk(fragment(0, FIRST[9:]))),
    "object arguments": chat(chunk(delete(0, json.loads(FIRST)), pay())),
    "restated": chat(_BOTH, {**chunk(), "choices": [_RESTATED]}),
    "another object": chat({**_BOTH, "object": "chunk"}),
    "a chunk without choices": chat(_BOTH, {**chunk(), "choices": None}),
    "a finish after each": chat(chunk(delete(), finish="tool_calls"), chunk(pay())),
    "a call within a ping": chat(as_data(chunk(fragment(0, "{}", "x", "wipe")), "ping"), _BOTH),
    "under another name": chat(as_data(_BOTH, "thread.message")),
    "a byte order mark": b"\xef\xbb\xbf"
    + sse(chunk(delete(), role="assistant"), chunk(pay(), finish="tool_calls"), DONE),
    "control fields": chat("id: 1\n\nretry: 5\n\nevent: idle\n\n: note\n\nnoise\n", _BOTH),
    "an unclosed marker": chat(_BOTH).rstrip(),
    "blanks around the marker": chat(_BOTH).replace(b"[DONE]", b"  [DONE] "),
    "a call after the marker": chat(_BOTH) + sse(chunk(fragment(2, "{}", "x", "wipe"))),
    "bad bytes in an unread field": chat(chunk(delete(1), pay(2), note="?")).replace(b"?", b"\xff"),
}


def build_message_start(*content):
    usage = {"input_tokens": 3, "output_tokens": 1}
    message = {"id": "m", "type": "message", "role": "assistant", "model": "m", "usage": usage}
    return {"type": "message_start", "message": {**message, "content": list(content)}}


def start(index, block):
    return {"type": "content_block_start", "index": index, "content_block": block}


def build_delta(index, text):
    delta = {"type": "input_json_delta", "partial_json": text}
    return {"type": "content_block_delta", "index": index, "delta": delta}


def stop(index):
    return {"type": "content_block_stop", "index": index}


def use(call_id, name, text="{}"):
    return {"type": "tool_use", "id": call_id, "name": name, "input": json.loads(text)}


def block(index, opened, *deltas):
    return [start(index, opened), *(build_delta(index, text) for text in deltas), stop(index)]


DELETE, PAY = use("a", "delete_files"), use("b", "transfer")
STOP_REASON = {
    "type": "message_delta",
    "delta": {"stop_reason": "tool_use"},
    "usage": {"output_tokens": 5},
}
MESSAGE_STOP = {"type": "message_stop"}


def messages(*events, content=()):
    return sse(build_message_start(*content), *events, STOP_REASON, MESSAGE_STOP)


_FIRST_BLOCK, _SECOND_BLOCK = block(0, DELETE, FIRST), block(1, PAY, SECOND)
_MESSAGES = {
    "indexes from one": messages(
        *block(1, {"type": "text", "text": "On it."}),
        *block(2, DELETE, FIRST),
        *block(3, PAY, SECOND),
    ),
    "one index for both": messages(*_FIRST_BLOCK, *block(0, PAY, SECOND)),
    "interleaved": messages(_FIRST_BLOCK[0], *_SECOND_BLOCK, *_FIRST_BLOCK[1:]),
    "input at the start": messages(*block(0, use("a", "delete_files", FIRST)), *_SECOND_BLOCK),
    "input that deltas replace": messages(
        *block(0, use("a", "delete_files", '{"path": "/"}'), FIRST), *_SECOND_BLOCK
    ),
    "a blank first piece": messages(*block(0, DELETE, " ", FIRST), *_SECOND_BLOCK),
    "closed twice": messages(*_FIRST_BLOCK, stop(0), *_SECOND_BLOCK),
    "within the start event": messages(
        content=[use("a", "delete_files", FIRST), use("b", "transfer", SECOND)]
    ),
    "named as pings": messages(*(as_data(each, "ping") for each in _FIRST_BLOCK), *_SECOND_BLOCK),
    "without names": messages(*map(as_data, _FIRST_BLOCK + _SECOND_BLOCK)),
    "without types": messages(
        *(as_data({**each, "type": ""}, each["type"]) for each in _FIRST_BLOCK), *_SECOND_BLOCK
    ),
    "a call after the marker": messages(*_FIRST_BLOCK, *_SECOND_BLOCK)
    + sse(*block(2, use("x", "wipe"))),
}


def response(kind, *output):
    status = "completed" if kind == "completed" else "in_progress"
    fields = {"id": "r", "object": "response", "created_at": 1, "model": "m", "status": status}
    return {"type": f"response.{kind}", "response": {**fields, "output": list(output)}}


def item(call_id, name, text, **others):
    kind = {"type": "function_call", "id": f"fc_{call_id}", "status": "completed"}
    return {**kind, "call_id": call_id, "name": name, "arguments": text, **others}


def item_event(kind, index, item_fields):
    return {"type": f"response.output_item.{kind}", "output_index": index, "item": item_fields}


def build_call_events(index, item_fields, *deltas):
    """Added, its deltas, their concatenation, and done."""
    is_custom = item_fields["type"] == "custom_tool_call"
    key = "input" if is_custom else "arguments"
    prefix = "response.custom_tool_call_input" if is_custom else "response.function_call_arguments"
    at = {"output_index": index, "item_id": item_fields.get("id")}
    return [
        item_event("added", index, {**item_fields, key: ""}),
        *(
            {"type": f"{prefix}.delta", **at, "delta": text}
            for text in deltas or [item_fields[key]]
        ),
        {"type": f"{prefix}.done", **at, key: item_fields[key]},
        item_event("done", index, item_fields),
    ]


ITEMS = item("a", "delete_files", FIRST), item("b", "transfer", SECOND)


def responses(*events, final=ITEMS):
    return sse(response("created"), *events, response("completed", *final))


_A, _B = build_call_events(0, ITEMS[0]), build_call_events(1, ITEMS[1])
_SAME_ID = [{**each, "id": "fc"} for each in ITEMS]
_NO_ID = [{key: value for key, value in each.items() if key != "id"} for each in ITEMS]
_THOUGHT = {"type": "reasoning", "id": "rs", "summary": []}
_RESPONSES = {
    "an empty final output": responses(*_A, *_B, final=()),
    "a final output that omits the first": responses(*_A, *_B, final=ITEMS[1:]),
    "a final output that adds the second": responses(*_A),
    "a final output in another order": responses(*_A, *_B, final=ITEMS[::-1]),
    "new ids in the final output": responses(
        *build_call_events(0, item("c", "delete_files", FIRST)),
        *build_call_events(1, item("d", "transfer", SECOND)),
    ),
    "deltas that name the call's id": responses(
        *(
            {**event, "item_id": each["call_id"]} if "item_id" in event else event
            for each in _NO_ID
            for event in build_call_events(None, each)
        ),
        final=_NO_ID,
    ),
    "only in the final output": responses(),
    "only done items": responses(_A[-1], _B[-1]),
    "no done items": responses(*_A[:2], *_B[:2]),
    "never added": responses(*_A[1:], *_B),
    "deltas that stop early": responses(*build_call_events(0, ITEMS[0], FIRST[:9]), *_B),
    "an added item with other arguments": responses(
        item_event("added", 0, {**ITEMS[0], "arguments": '{"path": "/"}'}), *_A[1:], *_B
    ),
    "done twice": responses(*_A, _A[-1], *_B),
    "one index for both": responses(*_A, *build_call_events(0, ITEMS[1])),
    "no index": responses(*build_call_events(None, ITEMS[0]), *build_call_events(None, ITEMS[1])),
    "the index of another item": responses(
        item_event("added", 0, _THOUGHT),
        item_event("done", 0, _THOUGHT),
        *_A,
        *_B,
        final=(_THOUGHT, *ITEMS),
    ),
    "one item id for both": responses(
        *build_call_events(0, _SAME_ID[0]), *build_call_events(1, _SAME_ID[1]), final=_SAME_ID
    ),
    "no item ids": responses(
        *build_call_events(0, _NO_ID[0]), *build_call_events(1, _NO_ID[1]), final=_NO_ID
    ),
    "an item id that changes": responses(_A[0], {**_A[1], "item_id": "other"}, *_A[2:], *_B),
    "object arguments": responses(
        *_A, *_B, final=({**ITEMS[0], "arguments": json.loads(FIRST)}, ITEMS[1])
    ),
    "a call in a snapshot": responses(response("in_progress", item("x", "wipe", "{}")), *_A, *_B),
    "a marker after the marker": responses(*_A, *_B) + sse(DONE),
}

NON_CANONICAL = {"chat": _CHAT, "messages": _MESSAGES, "responses": _RESPONSES}
