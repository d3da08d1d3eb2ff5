"""Finds the native tool call markup that a server's parser has left in a response.

Models write calls as text in their own formats, and the server converts that text. Where it fails,
the call arrives as content, or a delimiter stays in an argument. Every scan here is linear, and
text without a keyword of any opening tag costs four substring searches.
"""

import re
from collections.abc import Container, Iterator, Sequence
from itertools import pairwise

from .._types.enums import ToolKind
from .._types.events import ToolCall

_BAR = "[|\uff5c]"  # DeepSeek's tokens have fullwidth bars
_SEPARATOR = "[_\u2581]"
_NAME = r"[\w.:/-]{1,256}+"
_SPACE = r"\s{0,64}+"

# Each pattern starts with a literal, which lets the search skip ordinary text.
_OPENING_TAGS = tuple(
    map(
        re.compile,
        (
            rf"""(?x)<(?:
                (?P<attribute>
                    (?:\ ?{_BAR}{{1,2}}\ ?DSML\ ?{_BAR}{{1,2}}\ ?|\w{{1,16}}+:)?
                    invoke{_SPACE}name{_SPACE}={_SPACE}["']?
                  | function=["']?
                )
              | (?:[a-z]{{1,16}}+[:_])?tool_calls?>
              | {_BAR}tool{_SEPARATOR}call{_SEPARATOR}begin{_BAR}>
                (?:function<{_BAR}tool{_SEPARATOR}sep{_BAR}>)?
              | (?:\|tool_call\|?|start_function_call)>(?:call:)?
            )""",
            r"\[TOOL_CALLS\]",
            r"(?P<attribute>to=functions\.)",
        ),
    )
)
_ATTRIBUTE_NAME = re.compile(rf"{_SPACE}({_NAME})")
# A bare name must be followed by its arguments, or prose that mentions a tag would match.
_BARE_NAME = re.compile(
    rf"{_SPACE}(?:<(?:tool_)?name>{_SPACE})?({_NAME})[ \t]{{0,64}}+(?:[<{{(\[\r\n]|\Z)"
)
_JSON_START = re.compile(rf"{_SPACE}(?:```(?:json)?{_SPACE})?(?:\[{_SPACE})?\{{")
_JSON_NAME = re.compile(rf"""["']name["']{_SPACE}:{_SPACE}["']({_NAME})""")
_JSON_ARGUMENTS = re.compile(
    rf"""["'](?:arguments|parameters)["']{_SPACE}:{_SPACE}"?\{{{_SPACE}[^\s}}]"""
)
_PARAMETER = re.compile(rf"parameter(?:=| name)|<arg_key>|\{{{_SPACE}[^\s}}]|\A\({_SPACE}\w")
_CLOSING_TAG = re.compile(
    rf"</(?:function|tool_call|[^<>]{{0,16}}invoke)>|call{_SEPARATOR}end{_BAR}>"
    r"|<tool_call\|>|<\|(?:call|end)\|>"
)
_CODE_SPAN = re.compile(
    r"""(?xms)
      ^[ \t>]*+(?P<fence>`{3,16}+|~{3,16}+).*?(?:(?P=fence)[`~]*+|\Z)
    | (?<!`)(?P<inline_fence>`{3,16}+)(?!`).*?(?P=inline_fence)`*+
    | (?<!`)``(?!`)(?:[^`\n]++|\n(?!\n)|`(?!`))*+``
    | (?<!`)`(?!`)(?:[^`\n]++|\n(?!\n)|``++)*+`
    """
)
_INLINE_THINKING = re.compile(r"(?s)\s*+<think>(.*?)</think>")

_MAX_DELIMITER_LENGTH = 64
_CALL_DELIMITER = re.compile(
    rf"""(?x)(?:
        </?\ ?{_BAR}{{1,2}}\ ?DSML(?:\ ?{_BAR}{{1,2}}\ ?\w*+>?)?
      | <{_BAR}(?:tool{_SEPARATOR}(?:call|sep)[\w\u2581]*+|call|"){_BAR}>
      | <\|tool_call> | <tool_call\|>
    )\Z"""
)
_SPECIAL_TOKEN = re.compile(rf"<{_BAR}[\w\u2581]{{1,48}}+{_BAR}>")


def split_inline_thinking(text: str) -> tuple[str, str]:
    """The content of a leading `<think>` block, and the text after it."""
    found = _INLINE_THINKING.match(text)
    return (found[1], text[found.end() :]) if found else ("", text)


def has_call_markup(text: str, tool_names: Container[str]) -> bool:
    return any(name in tool_names for name, _ in _find_calls(text))


def has_unparsed_arguments(calls: Sequence[ToolCall], text: str) -> bool:
    """Whether a call has no arguments, while `text` has its tool's markup with a parameter."""
    names = {call.name for call in calls if call.kind is ToolKind.FUNCTION and not call.arguments}
    return bool(names) and any(
        has_parameter and name in names
        for name, has_parameter in _find_calls(split_inline_thinking(text)[1])
    )


def ends_in_delimiter(call: ToolCall) -> bool:
    """Whether any string value of `call` ends in a special token."""
    source = call.raw_arguments
    if not ("|" in source or "\uff5c" in source or "\\u" in source):
        return False
    values: list[object] = [source if call.kind is ToolKind.CUSTOM else call.arguments]
    while values:
        value = values.pop()
        if isinstance(value, dict):
            values += value.values()
        elif isinstance(value, list):
            values += value
        elif isinstance(value, str) and "<" in value and _has_trailing_delimiter(value.rstrip()):
            return True
    return False


def _has_trailing_delimiter(value: str) -> bool:
    if _CALL_DELIMITER.search(value, max(0, len(value) - _MAX_DELIMITER_LENGTH)):
        return True
    # Other tokens are also valid data: a chat template has several, and a search term is a word.
    token = _SPECIAL_TOKEN.search(value)
    if token is None or token.end() < len(value):
        return False
    return token.start() > 0 and not value[token.start() - 1].isspace()


def _find_calls(text: str) -> Iterator[tuple[str, bool]]:
    """Each tool name in call markup outside code spans, and whether that call has a parameter."""
    if not ("call" in text or "function" in text or "invoke" in text or "CALLS" in text):
        return
    tags = [tag for pattern in _OPENING_TAGS for tag in pattern.finditer(text)]
    if not tags:
        return
    tags.sort(key=re.Match.start)
    code_spans = _CODE_SPAN.finditer(text)
    span = next(code_spans, None)
    for tag, next_tag in pairwise([*tags, None]):
        assert tag
        while span and span.end() <= tag.start():
            span = next(code_spans, None)
        if span is None or tag.start() < span.start():
            body = text[tag.end() : next_tag.start() if next_tag else None]
            yield from _parse_call(body, is_attribute=tag.lastgroup == "attribute")


def _parse_call(body: str, is_attribute: bool) -> Iterator[tuple[str, bool]]:
    """`body` is the text from one opening tag to the next."""
    if closing_tag := _CLOSING_TAG.search(body):
        body = body[: closing_tag.start()]
    if found := (_ATTRIBUTE_NAME if is_attribute else _BARE_NAME).match(body):
        has_parameter = bool(_PARAMETER.search(body[found.end(1) :]))
        names = [found[1]]
    else:
        has_parameter = bool(_JSON_ARGUMENTS.search(body))
        names = _JSON_NAME.findall(body) if _JSON_START.match(body) else []
    for name in names:
        yield from ((each, has_parameter) for each in _expand_name(name))


def _expand_name(name: str) -> set[str]:
    """`name`, and `name` without a namespace or a call index, as in Kimi's `functions.f:0`."""
    stem, separator, index = name.rpartition(":")
    bare_name = stem if separator and index.isdigit() else name
    return {name, bare_name, bare_name.partition(".")[2], re.split("[.:]", bare_name)[-1]} - {""}
