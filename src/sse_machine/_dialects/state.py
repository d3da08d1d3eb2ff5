"""The parser state: a response's content so far, in a dialect-independent form.

Parsers write it and the validator reads it. Whatever is stored counts against the content limit.
"""

import re
from typing import Any, NoReturn

from .._json import Json, join_surrogates
from .._states import Status, Trigger
from .._types.enums import Cause, FinishClass, Halt, ReadOutcome, ToolKind
from .._types.events import TextDelta, ThinkingDelta, ToolProgress, Usage
from .._types.finish import FAILED_FINISHES, FinishCategory, categorize_finish_reason
from .._types.limits import Limits
from .._types.rules import InvalidFrame, Rule
from .._types.spec import CallSpec
from .content import Budget, StoredJson, Text
from .errors import ErrorReport

# Matches the providers' own tools that change nothing. Any other hosted tool may have side effects.
_READ_ONLY_TOOL = re.compile("search|fetch|grounding|url_context|maps|advisor|image_generation")
_FINISH_CLASSES = {
    FinishCategory.NATURAL: FinishClass.STOP,
    FinishCategory.CALLS: FinishClass.TOOL_CALLS,
    FinishCategory.LIMIT: FinishClass.LENGTH,
    FinishCategory.FILTER: FinishClass.CONTENT_FILTER,
    **dict.fromkeys(FAILED_FINISHES, FinishClass.ERROR),
}


class PartialToolCall:
    """A tool call under assembly. Only the validator turns one into a `ToolCall`."""

    __slots__ = (
        "_budget",
        "arguments",
        "blank_is_empty",
        "finished",
        "first_end",
        "has_delta",
        "has_repeated_key",
        "id",
        "id_may_repeat",
        "index",
        "kind",
        "last_end",
        "last_start",
        "may_be_restated",
        "name",
        "namespace",
        "needs_id",
    )

    def __init__(self, index: int, kind: ToolKind, budget: Budget) -> None:
        self.index = index
        self.kind = kind
        self.id = ""
        self.name = ""
        self.namespace = ""
        self.arguments, self._budget = Text(budget), budget
        self.finished = False  # the dialect has signaled the end of this call
        # In a stream of fragments, a missing or repeated id shows that one was lost or duplicated.
        # A parser relaxes these where a call arrives complete, or its API has no ids.
        self.needs_id = True
        self.id_may_repeat = False
        self.blank_is_empty = False  # blank arguments mean `{}` here, and cannot be a loss
        self.has_delta = False  # a delta of its arguments, even a blank one, followed its start
        self.may_be_restated = False  # a gateway may have added a placeholder or a repetition
        self.has_repeated_key = False  # its arguments came as an object with a duplicate key
        # The end offset of the first non-blank fragment, and the offsets of the last one.
        self.first_end = self.last_start = self.last_end = 0

    def has_blank_arguments(self) -> bool:
        return bytes(self.arguments.utf8).strip() in (b"", b"null")

    def add(self, delta_text: str) -> str:
        """Append a fragment of the arguments, and return the part that can be emitted now."""
        arguments = self.arguments
        start = len(arguments.utf8)
        visible_text = arguments.add(delta_text)
        if visible_text and not visible_text.isspace():
            self.last_start, self.last_end = start, len(arguments.utf8)
            self.first_end = self.first_end or self.last_end
        else:
            self._budget.blank_size += len(arguments.utf8) - start
        return visible_text


class ParserState:
    __slots__ = (
        "_status",
        "awaits_late_error",
        "block_indexes",
        "budget",
        "call_violation",
        "calls",
        "continues_after_finish",
        "data_events",
        "echoed_spec",
        "error",
        "events",
        "failure_reason",
        "fields_without_calls",
        "finish_categories",
        "finish_class",
        "finish_count",
        "finish_reason",
        "fragments_after_finish",
        "frame",
        "has_counted_output",
        "has_hosted_call",
        "has_media",
        "has_running_count",
        "has_thinking_block",
        "has_unfinished_item",
        "is_closing_without_reason",
        "is_document",
        "is_job_report",
        "is_pending",
        "is_prompt_blocked",
        "is_resumable",
        "lacks_response_fields",
        "limits",
        "may_have_side_effects",
        "multiple_choices",
        "provider_fields",
        "refusal",
        "response_id",
        "shallow_size",
        "side_output",
        "spliced",
        "text",
        "thinking",
        "tool_in_other_choice",
        "tool_seen",
        "uncounted_input_tokens",
        "usage",
        "usage_after_finish",
    )

    def __init__(self, limits: Limits, status: Status) -> None:
        self._status = status
        self.limits = limits
        # Each level of nesting takes two bytes, so a valid frame this short cannot be too deep. A
        # fast path need not measure an invalid one either: its decoder only skips the fields that
        # it does not know, which takes little stack.
        self.shallow_size = 2 * limits.depth
        self.data_events = 0
        # the raw event or document that `Parser.read` is parsing
        self.frame = b""
        self.is_document = False  # the response is one JSON document
        self.is_pending = False  # that document only reports a background job in progress
        # it was retrieved, and its job is unfinished or failed
        self.is_job_report = False
        self.fields_without_calls: Json = {}  # replaces the fields that list its calls
        # The request fields that a retrieved response echoes.
        self.echoed_spec: CallSpec | None = None
        self.is_prompt_blocked = False  # the response only reports a blocked prompt
        self.lacks_response_fields = False  # the document has none of a response's fields
        self.budget = Budget(limits.content_bytes)
        self.events: list[Any] = []  # of the current read
        self.text = Text(self.budget)
        self.thinking = Text(self.budget)
        self.refusal = Text(self.budget)
        self.has_thinking_block = False  # even one whose text is omitted or redacted
        self.side_output = 0  # deltas of output that are not kept, such as audio
        self.has_media = False  # the response holds an image, audio or another file
        self.calls: list[PartialToolCall] = []
        self.tool_seen = False  # any fragment, even one that belongs to no call
        self.call_violation: Rule | None = None  # the first rule that a call's fragments violated
        # An ordered set, for the dialects whose block indexes are consecutive.
        self.block_indexes: dict[float, None] = {}
        self.has_hosted_call = False  # the provider ran a tool itself
        self.may_have_side_effects = False  # of such a tool, which a retry would repeat
        self.is_resumable = False  # the response has a token with which a request continues it
        self.spliced = False  # a second response began after output of the first
        self.multiple_choices = False
        self.tool_in_other_choice = False
        self.finish_reason: str | None = None
        self.finish_class = FinishClass.NONE
        self.finish_count = 0
        # Of every finish reason, native ones too.
        self.finish_categories: set[FinishCategory] = set()
        self.failure_reason: str | None = None  # the one that names a failure
        self.has_unfinished_item = False  # the provider marked an output item as incomplete
        self.is_closing_without_reason = False  # the closing event had no finish reason
        self.continues_after_finish = (
            False  # the last finish reason ended only a step of the response
        )
        self.fragments_after_finish = False
        self.usage: Usage | None = None
        self.usage_after_finish = False
        self.has_counted_output = False  # above zero, and not in the start event
        self.has_running_count = False  # the output count was reported before the output ended
        self.uncounted_input_tokens = 0  # cache reads and writes that `usage` omits
        self.error: ErrorReport | None = None
        # The terminal event has arrived, and only an error before the body's end can still reject.
        self.awaits_late_error = False
        self.response_id: str | None = None
        self.provider_fields: dict[str, StoredJson] = {}

    @property
    def has_content_output(self) -> bool:
        """Whether the model has given anything but tool calls."""
        return bool(self.text.utf8 or self.thinking.utf8 or self.refusal.utf8 or self.side_output)

    @property
    def has_output(self) -> bool:
        return self.tool_seen or self.has_content_output

    @property
    def has_answer(self) -> bool:
        """Whether there is output for the user, excluding thinking and whitespace."""
        return bool(str(self.text).strip() or self.refusal.utf8 or self.has_media)

    @property
    def output_counter(self) -> int:
        """A number that grows with any output."""
        return self.side_output - self.budget.remaining_bytes - self.budget.blank_size

    def set_response_id(self, response_id: object) -> None:
        """The first id wins. A non-string id is ignored."""
        if not self.response_id:
            self.replace_response_id(response_id)

    def replace_response_id(self, response_id: object) -> None:
        """Where the API stores responses, a next request needs the id of the last attempt."""
        if response_id and isinstance(response_id, str):
            self.response_id = join_surrogates(response_id)

    def set_provider_field(self, key: str, value: object) -> None:
        """Store a value that the next request may need, such as a container. The last one wins."""
        if value is not None:
            self.provider_fields[key] = StoredJson(value, self.budget)

    def add_text(self, delta_text: str) -> None:
        if visible_text := self.text.add(delta_text):
            self.events.append(TextDelta(visible_text))

    def add_thinking(self, delta_text: str) -> None:
        if visible_text := self.thinking.add(delta_text):
            self.events.append(ThinkingDelta(visible_text))

    def add_fast_path_delta(self, text: Text, delta_text: str) -> None:
        """`add_text` or `add_thinking`, for a delta that is not empty, has no surrogate and fits
        the budget. `text` must have no pending surrogate."""
        encoded = delta_text.encode()
        self.budget.remaining_bytes -= len(encoded)
        text.utf8 += encoded
        self.events.append(
            TextDelta(delta_text) if text is self.text else ThinkingDelta(delta_text)
        )

    def add_media(self) -> None:
        self.has_media = True
        self.side_output += 1

    def start_call(self, kind: ToolKind) -> PartialToolCall:
        self.tool_seen = True
        if len(self.calls) == self.limits.tool_calls:
            raise Halt(ReadOutcome.LIMIT_EXCEEDED, Cause.TOOL_CALLS)
        self.calls.append(call := PartialToolCall(len(self.calls), kind, self.budget))
        return call

    def add_hosted_call(self, builtin_name: object) -> None:
        """`builtin_name` is the provider's name for the tool, and never one that a user chose."""
        self.has_hosted_call = True
        self.may_have_side_effects |= not _READ_ONLY_TOOL.search(str(builtin_name).lower())

    def withdraw_call(self, call: PartialToolCall) -> None:
        """Remove `call`: the provider has supplied its result, so the client must not run it."""
        self.calls.remove(call)
        for index, each in enumerate(self.calls):
            each.index = index
        self.tool_seen = bool(self.calls or self.call_violation)
        self.has_hosted_call = True

    def identify(
        self, call: PartialToolCall, call_id: object, name: object, namespace: object = None
    ) -> None:
        """An id, a name or a namespace may come late or again, but may not change."""
        if call_id != call.id:
            call.id = self._merge_identity(call.id, call_id)
        if name != call.name:
            call.name = self._merge_identity(call.name, name)
        if namespace is not None:
            call.namespace = self._merge_identity(call.namespace, namespace)

    def _merge_identity(self, known: str, received: object) -> str:
        if received is None or received in ("", known):
            return known
        if not isinstance(received, str):
            raise InvalidFrame(Rule.FIELD_TYPE)
        if known or join_surrogates(received) != received:
            self.add_violation(Rule.IDENTITY_CHANGED if known else Rule.LONE_SURROGATE)
            return known
        self.budget.spend(len(received.encode()))
        return received

    def add_arguments(self, call: PartialToolCall, delta_text: str) -> None:
        if self.finish_count:
            self.fragments_after_finish = True
        self.events.append(ToolProgress(call.index, call.name, call.add(delta_text)))

    def add_violation(self, rule: Rule) -> None:
        self.call_violation = self.call_violation or rule

    def add_block_index(self, index: float | None) -> None:
        if index is not None:
            self.block_indexes[index] = None

    def add_unusable_fragment(self, rule: Rule) -> None:
        """Record a fragment that belongs to no call. It is never dropped: it rejects all calls."""
        self.tool_seen = True
        self.add_violation(rule)
        self.fragments_after_finish |= self.finish_count > 0

    def add_finish(self, reason: str, category: FinishCategory | None = None) -> None:
        """For an API with a status instead of a finish reason, pass the status's `category`."""
        if not self.finish_count:
            self._status.take(Trigger.FINISH_REASON)
        category = category or categorize_finish_reason(reason)
        self.finish_reason = reason if reason.isascii() else join_surrogates(reason)
        self.finish_class = _FINISH_CLASSES.get(category, FinishClass.OTHER)
        self.finish_count += 1
        self.add_finish_category(reason, category)

    def add_native_reason(self, reason: str) -> None:
        """Gateways forward the upstream's native finish reason too. An unknown one is ignored."""
        if (category := categorize_finish_reason(reason)) is not FinishCategory.OTHER:
            self.add_finish_category(reason, category)

    def add_finish_category(self, reason: str, category: FinishCategory) -> None:
        self.finish_categories.add(category)
        if category in FAILED_FINISHES:
            self.failure_reason = join_surrogates(reason)

    def add_usage(self, usage: Usage, is_start_event: bool = False) -> None:
        """A start event's output count is a placeholder, made before the model has written."""
        if usage.output_tokens or usage != _NO_COUNTS:
            self.usage = usage
            self.usage_after_finish = self.finish_count > 0
            self.has_counted_output = bool(usage.output_tokens) and not is_start_event

    def report_job(self, key: str, items: list[Any], others: list[Any]) -> None:
        """The calls of an unfinished job are neither parsed nor delivered. The document lists its
        `items` under `key`, and `others` are those that are not calls."""
        self.is_job_report = True
        if len(others) < len(items):
            self.fields_without_calls = {key: others}

    def halt_on(self, error: ErrorReport) -> NoReturn:
        self.error = error
        raise Halt(ReadOutcome.PROVIDER_ERROR)

    def close(self) -> None:
        if self.thinking.pending_surrogate:
            self.events.append(ThinkingDelta(self.thinking.close()))
        if self.text.pending_surrogate:
            self.events.append(TextDelta(self.text.close()))
        self.refusal.close()
        for call in self.calls:
            call.arguments.close()


_NO_COUNTS = Usage()


def as_token_count(value: object) -> int | None:
    """`12.0` is a valid count; `true` is not."""
    if type(value) is int:
        return value if 0 <= value < 2**63 else None
    return as_token_count(int(value)) if type(value) is float and value.is_integer() else None


class TokenCountReader:
    """Reads several counts from a usage object, each from the first of its paths that has one."""

    __slots__ = ("_paths", "length")

    def __init__(self, *paths: str) -> None:
        """Each of `paths` lists one count's paths, separated by spaces: `key` or `key.key`."""
        self.length = len(paths)
        self._paths = [
            (index, *path.partition(".")[::2])
            for index, alternatives in enumerate(paths)
            for path in alternatives.split()
        ]

    def read(self, usage: object) -> list[int | None]:
        counts: list[int | None] = [None] * self.length
        if isinstance(usage, dict):
            for index, key, nested_key in self._paths:
                if key in usage and counts[index] is None:
                    value = usage[key]
                    if nested_key:
                        value = value.get(nested_key) if isinstance(value, dict) else None
                    counts[index] = as_token_count(value)
        return counts
