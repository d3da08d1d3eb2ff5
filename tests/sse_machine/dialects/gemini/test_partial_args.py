"""Vertex's streamed arguments: a call that opens, values at JSON paths, and a part that closes."""

import json
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sse_machine import Limits, ToolProgress
from tests.sse_machine.dialects.gemini.events import (
    CALL,
    CLOSE,
    OPEN,
    REQUEST,
    SIGNED,
    STOP,
    build_args_chunk,
    build_chunk,
    build_finish,
    build_function_call,
    build_open_string,
    build_partial_arg,
    build_text,
    validate_response,
)
from tests.support import get_tool_calls, run_response

ONE = build_partial_arg("$.a", numberValue=1)


def build_call_chunks(*sent, name="rm"):
    return [
        build_chunk(build_function_call(name, willContinue=True)),
        *map(build_args_chunk, sent),
        CLOSE,
        STOP,
    ]


def join_progress(events):
    return "".join(each.fragment for each in events if isinstance(each, ToolProgress))


VALID = {
    "each type": (
        [
            ONE,
            build_partial_arg("$.b", numberValue=0.5),
            build_partial_arg("$.c", boolValue=False),
            build_partial_arg("$.d", stringValue=""),
        ],
        {"a": 1, "b": 0.5, "c": False, "d": ""},
    ),
    "both nulls": (
        [
            build_partial_arg("$.a", nullValue=None),
            build_partial_arg("$.b", nullValue="NULL_VALUE"),
        ],
        {"a": None, "b": None},
    ),
    "absent values as null": ([{**ONE, "stringValue": None, "nullValue": None}], {"a": 1}),
    "a string in chunks": (
        [
            build_open_string("$.a", 'é"'),
            build_open_string("$.a", "\n"),
            build_partial_arg("$.a", stringValue="!"),
        ],
        {"a": 'é"\n!'},
    ),
    "a string closed by no value": (
        [build_open_string("$.a", "x"), build_partial_arg("$.a")],
        {"a": "x"},
    ),
    "a character as split surrogates": (
        [
            build_open_string("$.a", "\ud83d"),
            build_open_string("$.a", "\ude00"),
            build_partial_arg("$.a"),
        ],
        {"a": "\U0001f600"},
    ),
    "one path spelled two ways": (
        [build_open_string("$.a", "x"), build_partial_arg("$['a']", stringValue="y")],
        {"a": "xy"},
    ),
    "nested values": (
        [
            build_partial_arg(path, numberValue=1)
            for path in ("$.a[0].b", "$.a[0].c[0][0]", "$.a[1]", "$.d.e")
        ],
        {"a": [{"b": 1, "c": [[1]]}, 1], "d": {"e": 1}},
    ),
    "the end of an array": (
        [
            build_partial_arg("$.a[0]", boolValue=True),
            build_partial_arg("$.a[]"),
            build_partial_arg("$.b", numberValue=1),
        ],
        {"a": [True], "b": 1},
    ),
    "empty arrays": (
        [build_partial_arg("$.a[]"), build_partial_arg("$.b[0][]"), build_partial_arg("$.b[]")],
        {"a": [], "b": [[]]},
    ),
    "snake case": (
        [
            {"json_path": "$.a", "string_value": "x", "will_continue": True},
            {"json_path": "$.a"},
            {"json_path": "$.b", "null_value": None},
        ],
        {"a": "x", "b": None},
    ),
}


@pytest.mark.parametrize("name", VALID)
def test_chunks_build_the_arguments_and_their_display(name):
    sent, arguments = VALID[name]
    verdict = validate_response(*build_call_chunks(*sent))
    assert get_tool_calls(verdict) == [("rm", arguments)]
    compact = json.dumps(arguments, ensure_ascii=False, separators=(",", ":"))
    assert (
        join_progress(run_response(build_call_chunks(*sent), REQUEST))
        == verdict.tool_calls[0].raw_arguments
        == compact
    )
    single_chunk = run_response(
        [build_finish("STOP", build_function_call(partialArgs=sent))], REQUEST
    )
    assert (single_chunk[-1].tool_calls, join_progress(single_chunk)) == (
        verdict.tool_calls,
        compact,
    )


def test_a_call_with_no_chunk_suits_only_a_tool_that_requires_nothing():
    for parts in (
        build_call_chunks(name="now"),
        [build_finish("STOP", build_function_call("now", partialArgs=[]))],
    ):
        assert get_tool_calls(validate_response(*parts)) == [("now", {})]
        assert join_progress(run_response(parts, REQUEST)) == "{}"
    assert validate_response(*build_call_chunks()).failure == "incomplete_tool_call"


def test_progress_names_its_call():
    events = run_response(
        [
            CALL,
            *build_call_chunks(
                build_open_string("$.a", "x"),
                build_open_string("$.a", "y"),
                build_partial_arg("$.a"),
            ),
        ],
        REQUEST,
    )
    assert events[1:-1] == [ToolProgress(1, "rm", each) for each in ("", '{"a":"x', "y", '"', "}")]


def test_strings_may_be_open_side_by_side():
    sent = [build_open_string(path, value) for value in "xy" for path in ("$.a", "$.b")]
    verdict = validate_response(
        *build_call_chunks(*sent, build_partial_arg("$.a"), build_partial_arg("$.b"))
    )
    assert get_tool_calls(verdict) == [("rm", {"a": "xy", "b": "xy"})]


@pytest.mark.parametrize(
    ("path", "key"),
    [
        ("$.file name-é", "file name-é"),
        ("$.it\\'s", "it\\'s"),
        ("$.0", "0"),
        ("$['a.b[0]']", "a.b[0]"),
        ("$['']", ""),
        ('$["\\\\\'"]', "\\'"),
        ("$['it\\'s \"so\" \\\"']", 'it\'s "so" "'),
        ('$["it\'s \\"so\\""]', 'it\'s "so"'),
        ("$['\\\\']", "\\"),
        ("$['\\\\\\'\\u00e9\\n\t']", "\\'é\n\t"),
    ],
)
def test_a_key_may_follow_a_dot_or_stand_in_quotes(path, key):
    verdict = validate_response(*build_call_chunks(build_partial_arg(f"{path}.b", numberValue=1)))
    assert get_tool_calls(verdict) == [("rm", {key: {"b": 1}})]


NO_PATHS = [None, 7, "", "a.b", "$", "$.", "$..a", "$a", "$[0]", "$.a[*]", "$.a[-1]", "$.a[0:1]"]
NO_PATHS += ["$.a[", "$.a[0", "$['a]", "$['\\x']", "$.a[]", "$.a[].b", "$.a[0]b", "$['\ud83d']"]
INVALID = {
    **{f"the path {path!a}": [build_partial_arg(path, numberValue=1)] for path in NO_PATHS},
    "a hole": [
        build_partial_arg("$.a[0]", numberValue=1),
        build_partial_arg("$.a[2]", numberValue=1),
    ],
    "a value twice": [ONE, ONE],
    "an item twice": [build_partial_arg("$.a[0]", numberValue=1)] * 2,
    "more of a closed string": [build_partial_arg("$.a", stringValue="x")] * 2,
    "a string over a number": [ONE, build_partial_arg("$.a", stringValue="x")],
    "a string over an object": [
        build_partial_arg("$.a.b", numberValue=1),
        build_partial_arg("$.a", stringValue="x"),
    ],
    "a number within a string": [build_open_string("$.a", "x"), ONE, build_partial_arg("$.a")],
    "a field of a number": [ONE, build_partial_arg("$.a.b", numberValue=1)],
    "a field of an array": [
        build_partial_arg("$.a[0]", numberValue=1),
        build_partial_arg("$.a.b", numberValue=1),
    ],
    "an item of an object": [
        build_partial_arg("$.a.b", numberValue=1),
        build_partial_arg("$.a[0]", numberValue=1),
    ],
    "the end of what is no array": [ONE, build_partial_arg("$.a[]")],
    "the end of a string that never began": [build_partial_arg("$.a")],
    "two values": [{**ONE, "boolValue": True}],
    "a value of an unknown type": [build_partial_arg("$.a", listValue=[1])],
    "a lone surrogate": [build_partial_arg("$.a", stringValue="\ud83d")],
    "a lone surrogate within": [
        build_open_string("$.a", "\ud83d"),
        build_open_string("$.a", "x"),
        build_partial_arg("$.a"),
    ],
    "infinity": [build_partial_arg("$.a", numberValue=float("inf"))],
    "a string left open": [build_open_string("$.a", "x")],
    "a string left open behind another": [
        build_open_string("$.a", "x"),
        build_partial_arg("$.b", stringValue="y"),
    ],
}


@pytest.mark.parametrize("name", INVALID)
def test_a_chunk_with_an_ambiguous_path_rejects_every_call(name):
    verdict = validate_response(
        CALL, *build_call_chunks(*INVALID[name], name="any")[:-1], CALL, STOP
    )
    assert (verdict.failure, verdict.tool_calls) == ("incomplete_tool_call", ())


ARGS = {"args": {"b": 2}}


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ([build_chunk(build_function_call("now", willContinue=True))], "cut"),
        ([OPEN, build_args_chunk(ONE)], "cut"),
        ([OPEN, build_args_chunk(ONE), OPEN, build_args_chunk(ONE), CLOSE], "cut"),
        ([OPEN, build_args_chunk(build_open_string("$.a", "x")), CLOSE], "cut"),
        ([build_args_chunk(ONE), CLOSE], "fragments"),
        ([CALL, CLOSE], "fragments"),
        ([OPEN, build_args_chunk(ONE), CLOSE, build_args_chunk(ONE)], "fragments"),
        ([OPEN, build_args_chunk(ONE), build_chunk({"functionCall": ARGS})], "fragments"),
        (
            [
                build_chunk(build_function_call(**ARGS, willContinue=True)),
                build_chunk({"functionCall": ARGS}),
            ],
            "fragments",
        ),
        ([build_chunk(build_function_call(**ARGS, partialArgs=[ONE]))], "fragments"),
        (
            [
                build_chunk(build_function_call(id="c1", willContinue=True)),
                build_args_chunk(ONE, id="c2"),
                CLOSE,
            ],
            "fragments",
        ),
    ],
)
def test_a_call_must_open_once_and_close_once(parts, cause):
    verdict = validate_response(*parts, STOP)
    assert (verdict.failure, verdict.cause) == ("incomplete_tool_call", cause)


@pytest.mark.parametrize(
    "parts",
    [
        [OPEN, build_chunk({"functionCall": {"partialArgs": [ONE]}})],
        [OPEN, build_text("Hi"), build_args_chunk(), build_args_chunk(ONE, name=""), CLOSE],
        [
            build_chunk(build_function_call(id="c", willContinue=True)),
            build_args_chunk(ONE, id="c", name="rm"),
            CLOSE,
        ],
        [
            build_chunk(build_function_call(args={}, willContinue=True)),
            build_args_chunk(ONE),
            CLOSE,
        ],
        [build_chunk(build_function_call(args={"a": 1}, willContinue=True)), CLOSE],
        [OPEN, build_chunk({"functionCall": {"args": {"a": 1}, "willContinue": False}})],
    ],
)
def test_the_first_part_that_does_not_continue_closes_the_call(parts):
    assert get_tool_calls(validate_response(*parts, *build_call_chunks(name="now"))) == [
        ("rm", {"a": 1}),
        ("now", {}),
    ]


@pytest.mark.parametrize(
    "fields",
    [
        {"partialArgs": {}},
        {"partialArgs": ["$.a"]},
        {"willContinue": "false"},
        {"partialArgs": [{**ONE, "willContinue": 1}]},
        {"partialArgs": [build_partial_arg("$.a", numberValue=True)]},
        {"partialArgs": [build_partial_arg("$.a", stringValue=1)]},
        {"partialArgs": [build_partial_arg("$.a", boolValue="true")]},
    ],
)
def test_a_field_of_an_impossible_type_is_an_invalid_frame(fields):
    assert (
        validate_response(build_chunk(build_function_call(**fields)), STOP).failure
        == "invalid_frame"
    )


@pytest.mark.parametrize("index", range(3))
def test_the_turn_has_the_complete_call_with_its_signature(index):
    parts = [
        build_function_call(id="c1", args={}, willContinue=True),
        {"functionCall": {"partialArgs": [ONE], "willContinue": True}},
        build_function_call("", id=""),
    ]
    parts[index] |= SIGNED
    [message] = validate_response(*map(build_chunk, parts), STOP).to_messages()
    assert message["parts"] == [{**build_function_call(id="c1", args={"a": 1}), **SIGNED}]


def split_into_partial_args(path, value):
    if isinstance(value, str):
        return [
            *(build_open_string(path, each) for each in value),
            build_partial_arg(path, stringValue=""),
        ]
    if isinstance(value, dict):
        return [
            p
            for key in value
            for p in split_into_partial_args(f"{path}[{json.dumps(key)}]", value[key])
        ]
    if isinstance(value, list):
        items = [
            p for n, item in enumerate(value) for p in split_into_partial_args(f"{path}[{n}]", item)
        ]
        return [*items, build_partial_arg(path + "[]")]
    key = {bool: "boolValue", int: "numberValue"}.get(type(value), "nullValue")
    return [build_partial_arg(path, **{key: value})]


WORDS = st.text("a.[]'\"\\\n\U0001f600", max_size=3)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, min_size=1),
    max_leaves=6,
)


@given(st.dictionaries(WORDS, VALUES, max_size=3))
def test_any_arguments_come_back_from_their_chunks(arguments):
    events = run_response(
        build_call_chunks(*split_into_partial_args("$", arguments), name="any"), REQUEST
    )
    [call] = events[-1].tool_calls
    assert (call.arguments, join_progress(events)) == (arguments, call.raw_arguments)


@pytest.mark.parametrize("step", [".a", "[0]"])
def test_a_path_may_nest_as_deep_as_the_limit_and_no_deeper(step):
    def validate_at_depth(depth, end=""):
        value = build_partial_arg(
            "$.a" + step * (depth - 1) + end, **{} if end else {"numberValue": 1}
        )
        return run_response(build_call_chunks(value), REQUEST, limits=Limits(depth=12))[-1]

    assert validate_at_depth(12).state == validate_at_depth(11, "[]").state == "released"
    for verdict in (validate_at_depth(13), validate_at_depth(12, "[]"), validate_at_depth(100_000)):
        assert (verdict.failure, verdict.cause) == ("limit_exceeded", "depth")


def measure_peak(parts, **options):
    tracemalloc.start()
    try:
        verdict = run_response(parts, REQUEST, **options)[-1]
        return tracemalloc.get_traced_memory()[1], verdict
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("index", ["1", "999999999", "9" * 5000])
def test_an_index_allocates_nothing(index):
    peak, verdict = measure_peak(
        build_call_chunks(build_partial_arg(f"$.a[{index}]", numberValue=1), name="any")
    )
    assert verdict.failure == "incomplete_tool_call" and peak < 200_000


def test_a_path_of_many_escapes_needs_memory_only_for_its_bytes():
    parts = build_call_chunks(build_partial_arg("$['" + "\\n" * 100_000 + "']", numberValue=1))
    peak, verdict = measure_peak(parts)
    assert verdict.state == "released" and peak < 10 * len(parts[1])


def test_open_strings_do_not_each_keep_their_path():
    parts = [
        OPEN,
        *(build_args_chunk(build_open_string(f"$.{'k' * 20_000}.a{n}", "")) for n in range(100)),
    ]
    assert measure_peak(parts)[0] < 500_000


@pytest.mark.parametrize(
    "sent",
    [
        [build_open_string("$.a", "x" * 100)] * 40,
        [build_partial_arg(f"$.a[{n}]", nullValue=None) for n in range(20)],
        [build_partial_arg(f"$.{key * 1000}", nullValue=None) for key in "abc"],
        [build_partial_arg(f"$.{key}", numberValue=10**1000) for key in "abc"],
    ],
    ids=["strings", "items", "keys", "numbers"],
)
def test_an_open_call_counts_against_the_limit(sent):
    verdict = run_response(
        [OPEN, *map(build_args_chunk, sent)], REQUEST, limits=Limits(content_bytes=3000)
    )[-1]
    assert (verdict.failure, verdict.cause) == ("limit_exceeded", "content_bytes")


def test_a_closed_call_counts_as_if_it_had_come_in_one_chunk():
    streamed = build_call_chunks(
        *[build_open_string("$.a", "é" * 100)] * 5, build_partial_arg("$.a")
    )[:-1]
    size = len("rm" + '{"a":""}') + 1000 + 128 + 1000
    for limit, is_ok in ((size, True), (size - 1, False)):
        parts = [*streamed, build_text("x" * 1000), STOP]
        assert run_response(parts, REQUEST, limits=Limits(content_bytes=limit))[-1].ok == is_ok
