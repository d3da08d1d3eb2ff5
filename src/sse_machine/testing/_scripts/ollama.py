"""A scripted reply as Ollama's lines, with the ways in which servers differ and gateways fail."""

from typing import Any, ClassVar

from .script import OVERLOADED, Json, Reply, ReplyCall, Script, ScriptedEvent, Written, dump


def _build_line(**message: Any) -> Json:
    return {
        "model": "scripted",
        "created_at": "2026-01-01T00:00:00.000000Z",
        "message": {"role": "assistant", "content": "", **message},
        "done": False,
    }


def _build_entry(index: int, call: ReplyCall) -> Json:
    function = {"index": index, "name": call.name, "arguments": call.arguments}
    return {"id": call.id, "function": function}


def _build_final_fields(reply: Reply) -> Json:
    return {
        "done": True,
        "done_reason": reply.reason("stop", "stop", "length"),
        "total_duration": 1_000_000,
        "prompt_eval_count": reply.input_tokens,
        "eval_count": reply.output_tokens,
    }


def _build_output_events(reply: Reply) -> list[Json]:
    return [
        *(_build_line(thinking=delta) for delta in reply.thinking),
        *(_build_line(content=delta) for delta in reply.text),
        *(_build_line(tool_calls=[_build_entry(*each)]) for each in enumerate(reply.calls)),
    ]


def _get_entries(line: Json) -> list[Json]:
    return list(line.get("message", {}).get("tool_calls", ()))


def _with_entries(line: Json, entries: list[Json]) -> Json:
    return {**line, "message": {**line["message"], "tool_calls": entries}} if entries else line


def _every_index_zero(lines: list[Any]) -> list[Any]:
    return [
        _with_entries(
            line, [e | {"function": e["function"] | {"index": 0}} for e in _get_entries(line)]
        )
        for line in lines
    ]


def _calls_on_the_last_line(lines: list[Any]) -> list[Any]:
    entries = [entry for line in lines for entry in _get_entries(line)]
    others = [line for line in lines[:-1] if not _get_entries(line)]
    return [*others, *(_with_entries(line, entries) for line in lines[-1:])]


def _empty_lines(lines: list[Any]) -> list[Any]:
    return [each for line in lines for each in (_build_line(), line)]


def _no_reason(reply: Reply) -> list[ScriptedEvent]:
    return [*_build_output_events(reply), _build_line() | {"done": True}]


def _line_twice(reply: Reply) -> list[ScriptedEvent]:
    return [
        *_build_output_events(reply),
        _build_output_events(reply)[-1],
        _build_line() | _build_final_fields(reply),
    ]


def _half_a_line(reply: Reply) -> list[ScriptedEvent]:
    *lines, last = _build_output_events(reply)
    return [*lines, dump(last).decode()[:-20], _build_line() | _build_final_fields(reply)]


def _duplicate_key(reply: Reply) -> list[ScriptedEvent]:
    call = '{"function":{"name":"remove","arguments":{"path":"/a","path":"/b"}}}'
    line = '{"message":{"role":"assistant","tool_calls":[' + call + ']},"done":false}'
    return [*_build_output_events(reply), line, _build_line() | _build_final_fields(reply)]


class OllamaScript(Script):
    error_event: ClassVar[Json] = {"error": OVERLOADED}
    splits_arguments = False
    quirks = (_every_index_zero, _calls_on_the_last_line, _empty_lines)
    faults = (_no_reason, _line_twice, _half_a_line, _duplicate_key)

    def stream(self, reply: Reply) -> Written:
        return Written(_build_output_events(reply), [_build_line() | _build_final_fields(reply)])

    def document(self, reply: Reply) -> Json:
        message: Json = {"content": "".join(reply.text)}
        if reply.thinking:
            message["thinking"] = "".join(reply.thinking)
        entries = [_build_entry(*each) for each in enumerate(reply.calls)]
        return _with_entries(_build_line(**message), entries) | _build_final_fields(reply)


SCRIPT = OllamaScript()
