"""The steps of one interaction, assembled from events or parsed from a complete response.

Every step is kept, known or not, because the API requires all of them to be sent back. The calls
are the `function_call` steps, except those whose result the provider supplies.
"""

from collections.abc import Sequence

from ..._json import Json, encode_json_text, get_field, is_same_json
from ..._types.events import ToolCall
from ..._types.rules import Rule
from ..._types.spec import DeclaredTools
from ..blocks import BlockText, parse_server_tool_input, start_block_call
from ..content import StoredJson, StreamedObject
from ..parser import get_object_field, get_text_field
from ..request_format import entries
from ..schemas import allows_empty_input
from ..state import ParserState, PartialToolCall

CALL, RESULT, ARGUMENTS = "function_call", "function_result", "arguments_delta"
OUTPUT, THOUGHT = "model_output", "thought"
MEDIA = ("image", "audio", "video", "document")

_INPUTS = ("user_input", "system_input")  # a stored interaction may repeat its input
_STREAMED_ARGUMENTS = "partial_json"


class Part:
    """One item of a step's content, or of a thought's summary. `ParserState` has its text."""

    __slots__ = ("annotations", "fields", "is_text")

    def __init__(self, item: Json, parsed: ParserState) -> None:
        self.is_text = item.get("type") == "text"
        self.fields = StoredJson({**item, "text": ""} if self.is_text else item, parsed.budget)
        self.annotations: list[StoredJson] = []


class Step:
    __slots__ = ("call", "fields", "has_result", "has_start_arguments", "is_open", "kind", "parts")

    def __init__(self, start: Json, parsed: ParserState) -> None:
        self.kind = get_text_field(start, "type")
        self.fields = StreamedObject(start, parsed.budget)
        self.parts: list[Part] = []
        self.is_open = True
        self.call: PartialToolCall | None = None
        self.has_start_arguments = False
        self.has_result = False


class Steps:
    __slots__ = ("_parsed", "_text", "_thinking", "_unresolved", "all", "by_index", "tools")

    def __init__(self, parsed: ParserState, tools: DeclaredTools) -> None:
        self._parsed = parsed
        self.tools = tools
        self._text = BlockText(parsed.text, parsed.budget)
        self._thinking = BlockText(parsed.thinking, parsed.budget)
        self.all: list[Step] = []
        self.by_index: dict[int, Step] = {}
        self._unresolved: dict[str, Step] = {}  # by the call's id

    def start(self, index: int, start: Json) -> Step:
        parsed = self._parsed
        if index in self.by_index:
            parsed.add_violation(Rule.INDEX_REUSED)
        parsed.add_block_index(index)
        # Content is kept as parts, which later deltas extend.
        key = {OUTPUT: "content", THOUGHT: "summary"}.get(get_text_field(start, "type"))
        step = Step({name: value for name, value in start.items() if name != key}, parsed)
        self.by_index[index] = step
        self.all.append(step)
        if key:
            content = start.get(key)
            items = (
                [{"type": "text", "text": content}] if type(content) is str else entries(content)
            )
            for item in items:
                self._add_part(step, item, is_thinking=step.kind == THOUGHT)
        elif step.kind == CALL:
            step.call = start_block_call(parsed, start.get("id"), start.get("name"))
            self._unresolved[step.call.id] = step
            if arguments := get_object_field(start, "arguments"):
                step.has_start_arguments = True
                parsed.add_arguments(step.call, encode_json_text(arguments))
        elif step.kind == RESULT:
            self._mark_resolved(get_text_field(start, "call_id"))
        elif step.kind.endswith("_call"):
            parsed.add_hosted_call(step.kind)
        return step

    def _mark_resolved(self, call_id: str) -> None:
        if call_id and (step := self._unresolved.pop(call_id, None)):
            step.has_result = True
            self._withdraw_if_done(step)

    def add_complete(self, steps: list[Json]) -> None:
        for index, start in enumerate(steps):
            self._close_step(self.start(index, start), is_streamed=False)

    def extend(self, index: int, delta: Json) -> None:
        parsed, kind, step = self._parsed, get_text_field(delta, "type"), self.by_index.get(index)
        if kind == ARGUMENTS:
            return self._add_arguments(step, get_text_field(delta, "arguments"))
        if kind == CALL or (step and step.call and kind != "thought_signature"):
            # It may be arguments in an unknown form.
            return parsed.add_unusable_fragment(Rule.UNSUPPORTED_CALL_FORM)
        # A resumed stream may begin inside a step.
        step = step or self.start(index, {"type": _infer_step_kind(kind)})
        if kind == "thought_signature":
            step.fields.append("signature", get_text_field(delta, "signature"))
        elif step.kind in _INPUTS:
            pass
        elif kind == "thought_summary":
            self._add_delta_item(step, get_object_field(delta, "content"), is_thinking=True)
        elif kind == "text" or kind in MEDIA:
            self._add_delta_item(step, delta, is_thinking=False)
        elif "annotation" in kind:
            for annotation in entries(delta.get("annotations")) if step.parts else ():
                step.parts[-1].annotations.append(StoredJson(annotation, parsed.budget))
        else:  # a delta of a tool that the provider runs
            known = {key: value for key, value in delta.items() if value not in (None, "")}
            step.fields.update(known | {"type": step.kind})
        return None

    def _add_delta_item(self, step: Step, item: Json, is_thinking: bool) -> None:
        is_text = item.get("type") == "text" and not item.get("annotations")
        if is_text and step.parts and step.parts[-1].is_text:
            self._add_text(step.parts[-1], item, is_thinking)
        elif item:
            self._add_part(step, item, is_thinking)

    def _add_part(self, step: Step, item: Json, is_thinking: bool) -> None:
        step.parts.append(part := Part(item, self._parsed))
        if part.is_text:
            self._add_text(part, item, is_thinking)
        elif not is_thinking:
            self._parsed.add_media()

    def _add_text(self, part: Part, item: Json, is_thinking: bool) -> None:
        parsed = self._parsed
        (self._thinking if is_thinking else self._text).assign(part)
        (parsed.add_thinking if is_thinking else parsed.add_text)(get_text_field(item, "text"))

    def _add_arguments(self, step: Step | None, delta_text: str) -> None:
        parsed = self._parsed
        if step is None or not (step.is_open and step.kind.endswith("_call")):
            parsed.add_unusable_fragment(Rule.ORPHAN_FRAGMENT)
        elif step.call is None:
            step.fields.append(_STREAMED_ARGUMENTS, delta_text)
        elif step.has_start_arguments:
            if delta_text.strip():
                parsed.add_violation(Rule.MIXED_ARGUMENT_FORMS)
        else:
            parsed.add_arguments(step.call, delta_text)
            step.call.has_delta = True

    def stop(self, index: int) -> bool:
        """Returns whether that step had begun."""
        step = self.by_index.get(index)
        if step and step.is_open:
            self._close_step(step, is_streamed=True)
        return step is not None

    def _close_step(self, step: Step, is_streamed: bool) -> None:
        step.is_open = False
        if call := step.call:
            call.finished = True
            # Every streamed call starts with `{}`, which is also what lost arguments leave behind.
            if not call.first_end and (
                not is_streamed
                or allows_empty_input(self.tools, call.name, was_sent=call.has_delta)
            ):
                self._parsed.add_arguments(call, "{}")
            self._withdraw_if_done(step)

    def _withdraw_if_done(self, step: Step) -> None:
        if step.call and step.has_result and not step.is_open:
            self._parsed.withdraw_call(step.call)
            self._parsed.add_hosted_call(CALL)

    def check_listed(self, listed: list[Json]) -> None:
        """An event may list the steps again. Each listed call must match one that is validated."""
        parsed = self._parsed
        for each in find_unresolved_calls(listed):
            step = self._unresolved.get(get_text_field(each, "id"))
            call, arguments = step and step.call, get_object_field(each, "arguments")
            if not call or each.get("name") != call.name:
                return parsed.add_unusable_fragment(Rule.RESTATEMENT_MISMATCH)
            parsed.budget.spend(len(call.arguments.utf8))  # bounds the parsing
            if arguments and not is_same_json(
                str(call.arguments), encode_json_text(arguments), parsed.limits.depth
            ):
                return parsed.add_unusable_fragment(Rule.RESTATEMENT_MISMATCH)
        return None

    def turn(self, calls: Sequence[ToolCall]) -> list[Json]:
        texts = self._text.by_block(), self._thinking.by_block()
        validated_calls, turn = iter(calls), []
        for step in self.all:
            fields = step.fields.load()
            streamed = fields.pop(_STREAMED_ARGUMENTS, None)
            if step.call and not step.has_result:
                fields["arguments"] = next(validated_calls).arguments
            elif streamed := step.call.arguments if step.call else streamed:
                tool_input = parse_server_tool_input(streamed, self._parsed.limits.depth)
                fields["arguments"] = tool_input or fields.get("arguments") or {}
            if step.parts:
                fields["summary" if step.kind == THOUGHT else "content"] = [
                    _build_item(part, "".join(text.get(part, "") for text in texts))
                    for part in step.parts
                ]
            turn.append(fields)
        return turn


def find_unresolved_calls(steps: list[Json]) -> list[Json]:
    """The calls in `steps` that have no later result step."""
    resolved_ids: set[object] = set()
    calls = []
    for step in reversed(steps):
        if step.get("type") == RESULT and step.get("call_id"):
            resolved_ids.add(str(step["call_id"]))
        elif step.get("type") == CALL and str(step.get("id")) in resolved_ids:
            resolved_ids.remove(str(step.get("id")))  # one result resolves one call
        elif step.get("type") == CALL:
            calls.append(step)
    return calls[::-1]


def remove_unresolved_calls(steps: list[Json]) -> list[Json]:
    calls = set(map(id, find_unresolved_calls(steps)))
    return [step for step in steps if id(step) not in calls]


def _infer_step_kind(delta_kind: str) -> str:
    if delta_kind.startswith(THOUGHT):
        return THOUGHT
    return delta_kind if delta_kind.endswith(("_call", "_result")) else OUTPUT


def _build_item(part: Part, text: str) -> Json:
    item: Json = part.fields.load()
    if part.is_text:
        item["text"] = text
    if part.annotations:
        added = [each.load() for each in part.annotations]
        item["annotations"] = entries(get_field(item, "annotations")) + added
    return item
