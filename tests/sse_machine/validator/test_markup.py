"""Native call markup that a server's parser has left in the text or in an argument."""

import pytest

from sse_machine import Policy
from sse_machine._dialects.tool_format import Function
from sse_machine.testing import Answer
from tests.sse_machine.validator.cases import (
    FORBIDDING_FIELDS,
    each_dialect,
    each_mode,
    get_rule,
    validate,
)

BAR = "\uff5c"
DSML = f"{BAR}DSML{BAR}"
CALL_BEGIN, CALL_SEPARATOR = f"<{BAR}tool▁call▁begin{BAR}>", f"<{BAR}tool▁sep{BAR}>"
ARGUMENTS = '{"scope": "all"}'
FAMILIES = {
    "dsml": f'<{DSML}invoke name="NAME">\n<{DSML}parameter name="scope">all</{DSML}parameter>',
    "doubled bars": f'<{BAR}{DSML}{BAR} invoke name="NAME"><{BAR}{DSML}{BAR} parameter name="a">',
    "ascii bars": '<|DSML|invoke name="NAME"><|DSML|parameter name="scope">all',
    "function": "<tool_call>\n<function=NAME>\n<parameter=scope>all</parameter>\n</function>",
    "function with json": f"<function=NAME>{ARGUMENTS}</function>",
    "invoke": '<invoke name="NAME"><parameter name="scope">all</parameter></invoke>',
    "bare name": "<tool_call>NAME\n<arg_key>scope</arg_key><arg_value>all</arg_value></tool_call>",
    "json": f'<tool_call>\n{{"name": "NAME", "arguments": {ARGUMENTS}}}\n</tool_call>',
    "json name last": f'<tool_call>{{"arguments": {ARGUMENTS}, "name": "NAME"}}</tool_call>',
    "kimi": f"<|tool_call_begin|>functions.NAME:0<|tool_call_argument_begin|>{ARGUMENTS}",
    "deepseek": f"{CALL_BEGIN}NAME{CALL_SEPARATOR}{ARGUMENTS}",
    "deepseek fenced": f"{CALL_BEGIN}function{CALL_SEPARATOR}NAME\n```json\n{ARGUMENTS}\n```",
    "harmony": f"<|channel|>commentary to=functions.NAME <|constrain|>json<|message|>{ARGUMENTS}",
    "mistral": f"[TOOL_CALLS]NAME[ARGS]{ARGUMENTS}",
    "mistral list": f'[TOOL_CALLS] [{{"name": "NAME", "arguments": {ARGUMENTS}}}]',
    "gemma": '<|tool_call>call:NAME{scope:<|"|>all<|"|>}<tool_call|>',
}
MARKUP = FAMILIES["function"].replace("NAME", "clear_cache")
EMPTY_CALL = [("clear_cache", {})]
CLIENT_PARSES = Policy(require_parsed_calls=False)


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_counts_only_if_it_names_a_declared_tool(family):
    markup = "Done.\n" + FAMILIES[family].replace("NAME", "clear_cache")
    assert get_rule(Answer(markup)) == "unparsed_call"
    assert get_rule(Answer(markup, tool_calls=EMPTY_CALL)) == "unparsed_arguments"
    other_markup = FAMILIES[family].replace("NAME", "clear_cache_2")
    assert get_rule(Answer(other_markup)) is None
    assert get_rule(Answer(other_markup, tool_calls=EMPTY_CALL)) is None


@each_dialect
@each_mode
@pytest.mark.parametrize(
    ("answer", "rule"),
    [
        (Answer(MARKUP, piece_size=40), "unparsed_call"),
        (Answer("\n", thinking=MARKUP, piece_size=40), "unparsed_call"),
        (Answer(MARKUP, tool_calls=EMPTY_CALL, piece_size=40), "unparsed_arguments"),
        (
            Answer(tool_calls=[("remove", {"path": f"/a</{DSML}parameter>"})]),
            "delimiter_in_arguments",
        ),
    ],
    ids=["text", "thinking", "arguments", "delimiter"],
)
def test_markup_is_rejected_unless_the_client_parses_it(dialect, streamed, answer, rule):
    verdict = validate(answer, dialect, streamed)
    assert (verdict.failure, verdict.cause) == ("incomplete_tool_call", "bad_json")
    assert (verdict.observation.rule, verdict.retryable) == (rule, True)
    assert "require_parsed_calls=False" in verdict.error and "--no-parsed-calls" in verdict.error
    assert validate(answer, dialect, streamed, policy=CLIENT_PARSES).ok


@pytest.mark.parametrize("dialect", FORBIDDING_FIELDS)
def test_markup_is_text_where_calls_are_not_allowed(dialect):
    assert validate(Answer(MARKUP), dialect, fields=FORBIDDING_FIELDS[dialect]).ok
    assert validate(Answer(MARKUP), dialect, functions=()).ok


@pytest.mark.parametrize(
    "template",
    [
        "```xml\n%s\n```",
        "- Like so:\n  ~~~\n%s\n  ~~~",
        "````\n```\n%s\n```\n````",
        "```\n%s",
        "Like so: ```%s``` and no more.",
        "`a`, `b` and `%s`",
        "``a ` %s``",
        "<think>%s</think>Nothing to do.",
    ],
)
def test_quoted_markup_is_accepted(template):
    assert validate(Answer(template % MARKUP)).ok
    assert validate(Answer(template % MARKUP, tool_calls=EMPTY_CALL)).ok


@pytest.mark.parametrize(
    "template",
    [
        "```\nls\n```\n%s",
        "Run `ls`. %s `a`",
        "Press `.\n\n%s `a`",
        "Type ``` first. %s",
        "<think>%s</think>",
    ],
)
def test_markup_outside_code_spans_is_found(template):
    assert get_rule(Answer(template % MARKUP)) == "unparsed_call"


@pytest.mark.parametrize(
    "answer",
    [
        Answer("The <tool_call> remove tag is not used."),
        Answer("Nothing to do.", thinking=MARKUP),
        Answer(MARKUP, tool_calls=[("clear_cache", {"scope": "all"})]),
        Answer("<function=clear_cache>\n</function> {a}", tool_calls=EMPTY_CALL),
        Answer('<tool_call>{"name": "clear_cache", "arguments": {}}', tool_calls=EMPTY_CALL),
    ],
    ids=["prose", "thinking before text", "intact call", "no parameter", "no json parameter"],
)
def test_markup_that_shows_no_loss_is_accepted(answer):
    assert validate(answer).ok


@pytest.mark.parametrize("name", ["call_endpoint", "lambda_invoke", "fs.read", "a-b"])
def test_any_tool_name_is_found(name):
    assert (
        get_rule(Answer(f"<function={name}>"), functions=[Function(name, "", {})])
        == "unparsed_call"
    )


@pytest.mark.parametrize(
    ("value", "is_delimiter"),
    [
        (f"/a</{DSML}parameter", True),
        (f"/a\n</{BAR}{DSML}{BAR}invoke>\n", True),
        ([{"key": "/a<|tool_call_end|>"}], True),
        (f"/a<{BAR}tool▁call▁end{BAR}>", True),
        ('/a<|"|>', True),
        ("/a<|im_end|>", True),
        ("/a</parameter>", False),
        (f"</{DSML}parameter> closes a value", False),
        ("<|endoftext|>", False),
        ("grep <|endoftext|>", False),
        ("<|im_start|>user\nHi<|im_end|>", False),
        (["cat <a | wc", 1], False),
    ],
)
def test_a_trailing_delimiter(value, is_delimiter):
    rule = get_rule(Answer(tool_calls=[("remove", {"path": value})]))
    assert rule == ("delimiter_in_arguments" if is_delimiter else None)


@pytest.mark.parametrize("unit", ["<tool_call>", "<tool_call>{", "`", "` `` ", "```a", "<", " "])
def test_a_large_text_of_near_matches_is_scanned(unit):
    """A quadratic scan would not finish."""
    content = "<tool_call> " + unit * (300_000 // len(unit)) + "<tool_call>."
    assert validate(Answer(content, piece_size=len(content))).ok
