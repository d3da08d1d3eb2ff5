"""The bytes that the relay writes for Ollama, and the fast path."""

import json
import random

from sse_machine import Limits
from sse_machine._dialects.encoder import ErrorNotice
from tests.sse_machine.dialects.messages.fast_paths import (
    build_relay,
    count_fast_path_frames,
    run_relay,
)
from tests.sse_machine.dialects.ollama.events import (
    CALL,
    DONE,
    ENVELOPE,
    REMOVE,
    build_calls,
    build_entry,
    build_line,
    build_text,
    encode_line,
)


def test_text_is_forwarded_immediately_and_empty_lines_replace_buffered_ones():
    relay = build_relay("ollama")
    assert relay.feed(build_text("On") + build_text(" it"), 0) == build_text("On") + build_text(
        " it"
    )
    buffered = [build_calls(REMOVE, logprobs=[]), build_text("A"), CALL]
    empty = {**ENVELOPE, "message": {"role": "assistant", "content": ""}, "done": False}
    assert [json.loads(relay.feed(each, now)) for now, each in enumerate(buffered, 1)] == [
        empty
    ] * 3
    assert relay.feed(DONE, 9) == b""
    assert b"".join(relay.release(relay.verdict)) == b"".join(buffered) + DONE


def test_absent_arguments_are_written_out():
    body = run_relay(
        build_relay("ollama"),
        [build_calls(build_entry(), build_entry(arguments=None), REMOVE), DONE],
    )
    entries = json.loads(body.splitlines()[-2])["message"]["tool_calls"]
    assert entries == [build_entry(arguments={}), build_entry(arguments={}), REMOVE]


def test_a_rejection_is_one_line_whose_error_is_text():
    relay, rejection = build_relay("ollama"), ErrorNotice(502, "read_error", "It was cut.")
    body = {"error": "It was cut.", "code": "read_error"}
    assert json.loads(relay.error_events(rejection)) == relay.error_body(rejection) == body


def test_the_fast_path_takes_each_line_of_text_or_thinking_but_the_first(monkeypatch):
    cloud = build_text("é", remote_model="m", remote_host="h")
    parts = [
        *[build_line(thinking="Hm")] * 3,
        build_text(""),
        build_text("A"),
        cloud,
        CALL,
        build_text("B"),
        DONE,
    ]
    for reads in (parts, [b"".join(parts)]):
        assert count_fast_path_frames(monkeypatch, "ollama", reads) == 6


def test_the_fast_path_stops_at_a_line_that_could_exceed_the_limit(monkeypatch):
    parts = [build_text("é")] * 4
    limits = Limits(content_bytes=len(parts[2]) + 3)  # after two deltas, just the third line fits
    assert count_fast_path_frames(monkeypatch, "ollama", parts, limits=limits) == 2


TEXT = build_text("é")
NEARLY_PLAIN = [
    build_line(thinking="Hm"),
    build_line(thinking="Hm", content="A"),
    build_line(thinking="\ud83d"),
    build_line(thinking="\ude00"),
    build_line(images=["AA=="]),
    build_line(role="user"),
    *map(build_text, ("", "\ud83d", "\ude00", 7, None, [], "x" * 200)),
    build_text("A", done=True),
    build_text("A", done=None),
    build_text("A", done_reason="length"),
    build_text("A", eval_count=5),
    build_text("A", error="It died."),
    build_text("A", model=json.loads("[" * 300 + "]" * 300)),
    encode_line({"done": False}),
    encode_line({"type": "message_start", "message": {}}),
    b"ping\n",
    b"x" * 1000 + b"\n",
    CALL,
]


def test_the_fast_path_equals_the_general_path_around_any_unusual_line(monkeypatch):
    for variant in NEARLY_PLAIN:
        parts = [TEXT, TEXT, variant, TEXT, build_line(thinking="Hm"), DONE]
        assert (
            count_fast_path_frames(monkeypatch, "ollama", parts, limits=Limits(event_bytes=900))
            >= 1
        )
        count_fast_path_frames(monkeypatch, "ollama", [variant + build_text("")])
        count_fast_path_frames(monkeypatch, "ollama", [variant + TEXT], limits=Limits(depth=1))


def test_the_fast_path_equals_the_general_path_in_any_order_and_at_any_limit(monkeypatch):
    rng, taken = random.Random(0), 0
    for _ in range(60):
        parts = []
        for _ in range(4):
            parts += [rng.choice((TEXT, build_line(thinking="Hm")))] * 2 + [
                rng.choice(NEARLY_PLAIN)
            ]
        limits = Limits(content_bytes=rng.choice((rng.randint(1, 20), 10**6)))
        taken += count_fast_path_frames(monkeypatch, "ollama", [*parts, DONE], limits=limits)
    assert taken > 120
