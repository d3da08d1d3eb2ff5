"""Chat's fast paths give what its general path gives, and are used."""

import json
import random

import pytest

from sse_machine import Limits
from sse_machine._dialects.chat import parser
from tests.sse_machine.dialects.chat.chunks import (
    END,
    HELLO,
    build_call_chunk,
    build_call_start,
    build_chunk,
    build_envelope,
    build_fragment,
)
from tests.sse_machine.dialects.messages.fast_paths import count_fast_path_frames
from tests.support import DONE, validate_response

FIRST_CHUNKS = [
    HELLO,
    build_chunk(content=[]),
]  # the second finalizes the choice, on the general path
CALL_START = build_call_chunk(build_call_start('{"path": "'))
END_EVENTS = [build_call_chunk(build_fragment('"}')), END, DONE]
DEEP = json.loads("[" * 210 + "]" * 210)


def build_raw_chunk(delta, choice=None, **fields):
    return build_envelope({"index": 0, "delta": delta, **(choice or {})}, **fields)


def build_call_delta(text, **fields):
    return {"tool_calls": [build_fragment(text, **fields)]}


PLAIN = {
    "text": lambda text: build_chunk(content=text),
    "thinking": lambda text: build_chunk(reasoning_content=text),
    "reasoning": lambda text: build_chunk(reasoning=text, content="", reasoning_details=[]),
    "text after thinking": lambda text: build_chunk(content=text, reasoning_content=""),
    "a role each time": lambda text: build_chunk(role="assistant", content=text, refusal=""),
    "no ids": lambda text: build_chunk(content=text, chunk_id=None),
    "arguments": lambda text: build_call_chunk(build_fragment(text)),
    "arguments with their id": lambda text: build_call_chunk(
        build_fragment(text, id="c1", type="function")
    ),
    "arguments after thinking": lambda text: build_call_chunk(
        build_fragment(text), reasoning_content=""
    ),
    "padded": lambda text: build_raw_chunk({"content": text}, obfuscation="y" * len(text)).replace(
        b', "obfuscation": ', b',"obfuscation":'
    ),
    "the same usage": lambda text: build_raw_chunk({"content": text}, usage={"prompt_tokens": 0}),
}
# These are plain too, but more than the delta differs from one to the next.
VARYING = {
    "running usage": lambda text: build_raw_chunk(
        {"content": text}, usage={"prompt_tokens": 1, "completion_tokens": len(text)}
    ),
    "the delta twice": lambda text: build_chunk(reasoning_content=text, reasoning=text),
    "the delta among tokens": lambda text: build_raw_chunk({"content": text}, {"tokens": [text]}),
    "the delta as a key": lambda text: build_raw_chunk({"content": text}, {"logprobs": {text: 1}}),
    "the delta in a later field": lambda text: build_raw_chunk({"content": text}, {"text": text}),
}
NOT_PLAIN = {
    "a lone surrogate": lambda text: build_chunk(content=text + "\ud83d"),
    "a lone surrogate in thinking": lambda text: build_chunk(reasoning=text + "\ud83d"),
    "a lone surrogate in arguments": lambda text: build_call_chunk(build_fragment(text + "\ud83d")),
    "text and thinking": lambda text: build_chunk(content=text + "a", reasoning="b"),
    "arguments and text": lambda text: build_call_chunk(build_fragment(text), content="a"),
    "arguments and thinking": lambda text: build_call_chunk(
        build_fragment(text), reasoning_content="a"
    ),
    "another choice": lambda text: build_chunk(content=text, choice_index=1),
    "another id": lambda text: build_call_chunk(build_fragment(text, id="c9")),
    "a signature": lambda text: build_call_chunk(build_fragment(text, signature="s")),
    "a name": lambda text: build_call_chunk(build_fragment(text, name="remove")),
    "a finish reason": lambda text: build_chunk("stop", content=text),
    "a native reason": lambda text: build_raw_chunk(
        {"content": text}, {"native_finish_reason": "length"}
    ),
    "usage without a prompt": lambda text: build_raw_chunk(
        {"content": text}, usage={"total_tokens": 1}
    ),
    "an impossible count": lambda text: build_raw_chunk(
        {"content": text}, usage={"prompt_tokens": 2**63}
    ),
    "a negative count": lambda text: build_raw_chunk(
        {"content": text}, usage={"prompt_tokens": -1}
    ),
    "a count that is none": lambda text: build_raw_chunk(
        {"content": text}, usage={"prompt_tokens": True}
    ),
    "a choice's usage": lambda text: build_raw_chunk(
        {"content": text}, {"usage": {"total_tokens": 2}}
    ),
    "a refusal": lambda text: build_chunk(content=text, refusal="a"),
    "a flagged thought": lambda text: build_chunk(
        content=text, extra_content={"g": {"thought": True}}
    ),
    "a detail": lambda text: build_chunk(reasoning=text, reasoning_details=[{"text": text}]),
    "a name on the event": lambda text: b"event: chunk\n" + build_chunk(content=text),
    "a comment": lambda text: b": a\n\n",
}
FATAL = {
    "an error": lambda text: build_raw_chunk({"content": text}, error_message="a"),
    "too deep": lambda text: build_raw_chunk({"content": text}, x=DEEP),
    "a new call": lambda text: build_call_chunk(build_fragment(text, 1)),
    "a custom call": lambda text: build_call_chunk({"index": 0, "custom": {"input": text}}),
}
WORDS = ["a", "bc", "", " ", "é", "content", "a probe", "\n", "\\\\"]


@pytest.fixture
def decoded(monkeypatch):
    """The frames that were fully decoded on the fast path, since no template matched them."""
    frames, decode = [], parser.decode_fast
    monkeypatch.setattr(parser, "decode_fast", lambda data: (frames.append(data), decode(data))[1])
    return frames


@pytest.mark.parametrize("name", [*PLAIN, *VARYING])
def test_every_plain_chunk_takes_the_fast_path_and_most_match_a_template(
    name, monkeypatch, decoded
):
    run = [(PLAIN | VARYING)[name]("x" * size) for size in range(1, 31)]
    reads = [*FIRST_CHUNKS, CALL_START, *run, *END_EVENTS]
    general_count = 2 if name == "running usage" else 0  # until the count is known to be running
    assert count_fast_path_frames(monkeypatch, "chat", reads) == 31 - general_count
    fully_decoded = {frame for frame in decoded if b'"x' in frame}
    assert len(fully_decoded) == (3 if name in PLAIN else 30)


@pytest.mark.parametrize("name", NOT_PLAIN | FATAL)
def test_a_chunk_with_other_fields_is_left_to_the_general_path(name, monkeypatch):
    reads = [
        *FIRST_CHUNKS,
        CALL_START,
        PLAIN["the same usage"]("a"),
        (NOT_PLAIN | FATAL)[name]("b"),
        DONE,
    ]
    assert count_fast_path_frames(monkeypatch, "chat", reads) == 1


@pytest.mark.parametrize("seed", range(40))
def test_any_mix_of_runs_is_read_alike(seed, monkeypatch):
    rng = random.Random(seed)
    forms = [*PLAIN.values(), *VARYING.values()] * 3 + [*NOT_PLAIN.values()]
    reads = [*FIRST_CHUNKS, CALL_START, build_chunk(content="a")]
    for form in rng.choices(forms + [*FATAL.values()] * (seed % 4 == 0), k=8):
        reads += [form(rng.choice(WORDS)) for _ in range(rng.choice((1, 2, 12)))]
    reads = [*reads, *END_EVENTS] if seed % 2 else [b"".join([*reads, *END_EVENTS])]
    assert count_fast_path_frames(monkeypatch, "chat", reads) > 0


TEMPLATE_CHUNK = PLAIN["padded"]("abc")


@pytest.mark.parametrize(
    "first", [TEMPLATE_CHUNK, TEMPLATE_CHUNK.replace(b"obfuscation", b"error_typo")]
)
@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b'"abc"', b"7"),
        (b'"abc"', b"null"),
        (b'"abc"', b'"abc'),
        (b'"abc"', b'"\\ud83d"'),
        (b'"abc"', b'"\xff"'),
        (b'"abc"', b'"a", "refusal": "b"'),
        (b'"yyy"}', b'"x", "error": "y"}'),
        (b'"yyy"}', b'"x\\"}'),
        (b'"yyy"}', b'"yyy"'),
        (b'"yyy"}', b'"yyy"}}'),
        (TEMPLATE_CHUNK[6 : TEMPLATE_CHUNK.index(b'"abc"')], b""),
        (b"data: ", b"data: 7"),
    ],
)
def test_a_frame_that_nearly_matches_a_template_is_read_in_full(first, old, new, monkeypatch):
    reads = [*FIRST_CHUNKS, *[first] * 9, first.replace(old, new), first, build_chunk("stop"), DONE]
    assert count_fast_path_frames(monkeypatch, "chat", reads) >= 9


@pytest.mark.parametrize(
    ("first", "old", "new"),
    [
        (build_raw_chunk({"content": "a"}, x="a"), b'"x": "a"', b'"x": "b"'),
        (build_chunk(content="", reasoning_content=""), b'content": ""}', b'content": "b"}'),
        (build_raw_chunk({"content": "a probe"}, x="a probe"), b'"x": "a probe"', b'"x": "b"'),
        (
            build_chunk(content="a probe").replace(
                b'probe"', b'probe", "content": "\\u0063ontent"'
            ),
            b'"content": "\\u',
            b'"refusal": "\\u',
        ),
        (
            build_raw_chunk({"content": "chat.completion"}).replace(
                b"}]}", b'}], "object": "chat.completion"}'
            ),
            b'"chat.completion"}\n',
            b'"error"}\n',
        ),
    ],
)
def test_a_template_is_not_made_around_other_bytes_than_the_delta(first, old, new, monkeypatch):
    reads = [*FIRST_CHUNKS, *[first] * 3, first.replace(old, new), build_chunk("stop"), DONE]
    assert count_fast_path_frames(monkeypatch, "chat", reads) >= 3


@pytest.mark.parametrize("before", range(2, 6))
def test_a_template_lasts_only_until_a_chunk_with_other_fields(before, monkeypatch):
    run = [build_call_chunk(build_fragment("a"))]
    reads = [
        *FIRST_CHUNKS,
        CALL_START,
        *run * before,
        b"event: a\n" + build_call_chunk(build_call_start("", "c2")),
        *run,
        DONE,
    ]
    assert count_fast_path_frames(monkeypatch, "chat", reads) == before + 1


def test_a_stream_with_no_ids_matches_a_template_too(decoded):
    assert validate_response(
        *[build_chunk(content=f"{n}", chunk_id=None) for n in range(30)], build_chunk("stop", None)
    ).ok
    assert len({frame for frame in decoded if b'"content"' in frame}) == 3


def test_ids_are_followed_until_two_in_sequence_are_the_same(monkeypatch):
    run = [build_chunk(content="a", chunk_id=f"r{number}") for number in (*range(2, 12), 11)]
    reads = [
        *run,
        build_call_chunk(build_call_start(), chunk_id="x"),
        build_call_chunk(build_call_start(id="c2"), chunk_id="y"),
        DONE,
    ]
    assert count_fast_path_frames(monkeypatch, "chat", reads) == 10
    assert validate_response(*reads).failure == "spliced_response"


def test_no_delta_is_taken_after_a_finish_reason_or_for_a_custom_call(monkeypatch):
    run = [build_call_chunk(build_fragment("a"))] * 9
    assert (
        count_fast_path_frames(monkeypatch, "chat", [*FIRST_CHUNKS, CALL_START, *run, END, *run])
        == 9
    )
    custom = build_call_chunk({"index": 0, "id": "c1", "custom": {"name": "shell"}})
    assert count_fast_path_frames(monkeypatch, "chat", [*FIRST_CHUNKS, custom, run[0]]) == 0


@pytest.mark.parametrize("name", ["text", "thinking", "arguments"])
def test_the_content_limit_is_met_at_the_same_delta(name, monkeypatch):
    reads = [
        *FIRST_CHUNKS,
        *[CALL_START] * (name == "arguments"),
        *[PLAIN[name]("é" * 50)] * 60,
        DONE,
    ]
    options = {"limits": Limits(content_bytes=5000)}
    assert 20 < count_fast_path_frames(monkeypatch, "chat", reads, **options) < 50
    assert validate_response(*reads, **options).cause == "content_bytes"


def build_detail(text, key="text", **fields):
    return {"type": "reasoning.text", key: text, "format": "unknown", "index": 0, **fields}


DETAILED = {
    "twice": lambda text: build_chunk(
        role="assistant", reasoning=text, reasoning_details=[build_detail(text)]
    ),
    "detail first": lambda text: build_chunk(
        reasoning_details=[build_detail(text)], reasoning=text
    ),
    "detail alone": lambda text: build_chunk(reasoning_details=[build_detail(text, signature="")]),
    "summary": lambda text: build_chunk(
        reasoning=text, reasoning_details=[build_detail(text, "summary")]
    ),
}
NEARLY_DETAILED = [
    DETAILED["twice"](""),
    DETAILED["twice"]("\ud83d"),
    DETAILED["summary"]("a"),
    build_chunk(reasoning="a", reasoning_details=[build_detail("b")]),
    build_chunk(reasoning="a", reasoning_details=[build_detail("a"), build_detail("a")]),
    build_chunk(reasoning="a", reasoning_details=[build_detail("a", summary="a")]),
    build_chunk(reasoning="a", reasoning_details=[build_detail("\ud83d")]),
    build_chunk(content="a", reasoning_details=[build_detail("a")]),
    build_call_chunk(build_fragment("a"), reasoning_details=[build_detail("a")]),
    *(
        build_chunk(reasoning="a", reasoning_details=[build_detail("a", **{key: value})])
        for key, value in {"index": 1, "id": "b", "format": "b", "type": "b", "data": "b"}.items()
    ),
    build_chunk(reasoning="a", reasoning_details=[build_detail("a", signature="s")]),
    build_chunk(reasoning="a"),
]


@pytest.mark.parametrize("name", DETAILED)
def test_thinking_with_its_details_takes_the_fast_path_and_matches_a_template(
    name, monkeypatch, decoded
):
    reads = [
        *FIRST_CHUNKS,
        *(DETAILED[name]("x" * size) for size in range(1, 31)),
        build_chunk("stop"),
        DONE,
    ]
    assert count_fast_path_frames(monkeypatch, "chat", reads) == 29
    assert len({frame for frame in decoded if b'"x' in frame}) == 1 + 3
    [kept] = validate_response(*reads).to_messages()[0]["reasoning_details"]
    assert kept["summary" if name == "summary" else "text"] == "x" * sum(range(31))


@pytest.mark.parametrize("name", DETAILED)
def test_a_detail_that_has_a_new_field_is_read_in_full(name, monkeypatch):
    run = [DETAILED[name]("a")] * 5
    for variant in NEARLY_DETAILED:
        assert (
            count_fast_path_frames(
                monkeypatch, "chat", [*FIRST_CHUNKS, CALL_START, *run, variant, *run, *END_EVENTS]
            )
            >= 4
        )
    assert count_fast_path_frames(
        monkeypatch, "chat", [*FIRST_CHUNKS, *run * 99], limits=Limits(content_bytes=1400)
    )


@pytest.mark.parametrize(("index", "taken"), [(0, 2), (1, 0), (2, 1)])
def test_the_second_chunk_finalizes_the_choice_as_on_the_general_path(index, taken, monkeypatch):
    later = [
        build_chunk(content="c", choice_index=2),
        build_chunk(content="d"),
        build_chunk("stop"),
        DONE,
    ]
    assert (
        count_fast_path_frames(
            monkeypatch, "chat", [HELLO, build_chunk(content="b", choice_index=index), *later]
        )
        == taken
    )
