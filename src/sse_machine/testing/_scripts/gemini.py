"""A scripted reply as Gemini's chunks, with the ways in which servers differ and gateways fail."""

import json
from collections.abc import Iterator
from typing import Any, ClassVar

from .script import OVERLOADED, Json, Reply, Script, ScriptedEvent, Written

_SIGNATURE = "c2NyaXB0ZWQtc2lnbmF0dXJl"  # clients decode it, so it must be base64
_CODE = {"executableCode": {"language": "PYTHON", "code": "print(1)"}}
_RESULT = {"codeExecutionResult": {"outcome": "OUTCOME_OK", "output": "1\n"}}
_STRING_DELTA_SIZE = 4


def _build_chunk(*parts: Json, **fields: Any) -> Json:
    candidate = {"content": {"parts": list(parts), "role": "model"}, **fields, "index": 0}
    return {"candidates": [candidate], "modelVersion": "scripted"}


def _build_last_chunk(reply: Reply, *parts: Json) -> Json:
    usage = {
        "promptTokenCount": reply.input_tokens,
        "candidatesTokenCount": reply.output_tokens,
        "totalTokenCount": reply.input_tokens + reply.output_tokens,
    }
    reason = reply.reason("STOP", "STOP", "MAX_TOKENS")
    return _build_chunk(*parts or [{"text": ""}], finishReason=reason) | {"usageMetadata": usage}


def _build_call_parts(reply: Reply) -> list[Json]:
    """Of a batch, only the first call is signed."""
    return [
        {"functionCall": {"name": call.name, "args": call.arguments, "id": call.id}}
        | ({} if index else {"thoughtSignature": _SIGNATURE})
        for index, call in enumerate(reply.calls)
    ]


def _build_output_events(reply: Reply) -> list[Json]:
    thinking: list[Json] = [{"text": delta, "thought": True} for delta in reply.thinking]
    text: list[Json] = [{"text": delta} for delta in reply.text]
    return [_build_chunk(part) for part in (*thinking, *text, *_build_call_parts(reply))]


def _get_parts(chunk: Json) -> list[Json]:
    return [part for each in chunk.get("candidates", ()) for part in each["content"]["parts"]]


def _with_parts(chunk: Json, parts: list[Json]) -> Json:
    (candidate,) = chunk["candidates"]
    return {**chunk, "candidates": [{**candidate, "content": {"parts": parts, "role": "model"}}]}


def _calls_on_the_last_chunk(chunks: list[Any]) -> list[Any]:
    """Models before Gemini 3 send the whole batch together with the finish reason."""
    calls = [part for chunk in chunks for part in _get_parts(chunk) if "functionCall" in part]
    others = [chunk for chunk in chunks if not any("functionCall" in p for p in _get_parts(chunk))]
    if not calls or others[-1:] != chunks[-1:]:
        return chunks
    return [*others[:-1], _with_parts(others[-1], calls)]


def _code_is_run_first(chunks: list[Any]) -> list[Any]:
    return [_build_chunk(_CODE, finishReason="STOP"), _build_chunk(_RESULT), *chunks]


def _streamed_arguments(chunks: list[Any]) -> list[Any]:
    """Vertex's `streamFunctionCallArguments`."""
    edited = []
    for chunk in chunks:
        parts = [each for part in _get_parts(chunk) for each in _split_call_part(part)]
        edited += [chunk | {"candidates": _build_chunk(part)["candidates"]} for part in parts[:-1]]
        edited.append(_with_parts(chunk, parts[-1:]) if parts else chunk)
    return edited


def _split_call_part(part: Json) -> list[Json]:
    call = dict(part.get("functionCall", {}))
    arguments = call.pop("args", None)
    pieces = list(_generate_partial_args("$", arguments))
    if not arguments or {} in pieces:
        return [part]
    return [
        {**part, "functionCall": {**call, "willContinue": True}},
        *({"functionCall": {"partialArgs": [delta], "willContinue": True}} for delta in pieces),
        {"functionCall": {}},
    ]


def _generate_partial_args(path: str, value: Any) -> Iterator[Json]:
    if isinstance(value, str):
        for start in range(0, len(value), _STRING_DELTA_SIZE):
            delta = value[start : start + _STRING_DELTA_SIZE]
            yield {"jsonPath": path, "stringValue": delta, "willContinue": True}
        yield {"jsonPath": path, "stringValue": ""}
    elif not isinstance(value, dict | list):
        key = (
            "nullValue" if value is None else "boolValue" if type(value) is bool else "numberValue"
        )
        yield {"jsonPath": path, key: value}
    elif value == {}:
        yield {}  # no delta can stand for an empty object
    else:
        for step in value if isinstance(value, dict) else range(len(value)):
            written = f".{step}" if str(step).isidentifier() else f"[{json.dumps(step)}]"
            yield from _generate_partial_args(path + written, value[step])
        if isinstance(value, list):
            yield {"jsonPath": path + "[]"}


def _insert_before_finish(reply: Reply, *events: ScriptedEvent) -> list[ScriptedEvent]:
    return [*_build_output_events(reply), *events, _build_last_chunk(reply)]


def _spliced(reply: Reply) -> list[ScriptedEvent]:
    again = _build_chunk({"functionCall": {"name": reply.calls[0].name}})
    second = [each | {"responseId": "second"} for each in (again, _build_last_chunk(reply))]
    return [*(each | {"responseId": reply.id} for each in _build_output_events(reply)), *second]


def _truncated_at_early_stop(reply: Reply) -> list[ScriptedEvent]:
    return [*_build_output_events(reply), _build_chunk(_CODE, finishReason="STOP")]


def _truncated_after_early_stop(reply: Reply) -> list[ScriptedEvent]:
    return [_build_last_chunk(reply), *_build_output_events(reply)]


def _call_left_open(reply: Reply) -> list[ScriptedEvent]:
    return _insert_before_finish(
        reply, _build_chunk({"functionCall": {"name": "remove", "willContinue": True}})
    )


def _call_start_lost(reply: Reply) -> list[ScriptedEvent]:
    delta = {"jsonPath": "$.path", "stringValue": "/"}
    return _insert_before_finish(reply, _build_chunk({"functionCall": {"partialArgs": [delta]}}))


def _item_lost(reply: Reply) -> list[ScriptedEvent]:
    delta = {"jsonPath": "$.paths[1]", "stringValue": "/"}
    return _insert_before_finish(
        reply, _build_chunk({"functionCall": {"name": "remove", "partialArgs": [delta]}})
    )


def _string_left_open(reply: Reply) -> list[ScriptedEvent]:
    delta = {"jsonPath": "$.path", "stringValue": "/", "willContinue": True}
    return _insert_before_finish(
        reply, _build_chunk({"functionCall": {"name": "remove", "partialArgs": [delta]}})
    )


def _call_dropped(reply: Reply) -> list[ScriptedEvent]:
    return [*_build_output_events(reply), _build_chunk(finishReason="MALFORMED_FUNCTION_CALL")]


def _duplicate_key(reply: Reply) -> list[ScriptedEvent]:
    part = '{"functionCall":{"name":"remove","args":{"path":"/a","path":"/b"}}}'
    return _insert_before_finish(reply, '{"candidates":[{"content":{"parts":[' + part + "]}}]}")


class GeminiScript(Script):
    error_event: ClassVar[Json] = {
        "error": {"code": 503, "message": OVERLOADED, "status": "UNAVAILABLE"}
    }
    failure_reason = "MALFORMED_RESPONSE"
    lost_calls_reason = "MALFORMED_FUNCTION_CALL"
    splits_arguments = False
    quirks = (_calls_on_the_last_chunk, _code_is_run_first, _streamed_arguments)
    faults = (
        _spliced,
        _truncated_at_early_stop,
        _truncated_after_early_stop,
        _call_left_open,
        _call_start_lost,
        _item_lost,
        _string_left_open,
        _call_dropped,
        _duplicate_key,
    )

    def stream(self, reply: Reply) -> Written:
        *opening, last = (
            each | {"responseId": reply.id}
            for each in (*_build_output_events(reply), _build_last_chunk(reply))
        )
        return Written(opening, [last])

    def document(self, reply: Reply) -> Json:
        thinking = [{"text": "".join(reply.thinking), "thought": True}] if reply.thinking else []
        text = [{"text": "".join(reply.text)}] if reply.text else []
        return _build_last_chunk(reply, *thinking, *text, *_build_call_parts(reply)) | {
            "responseId": reply.id
        }


SCRIPT = GeminiScript()
