"""Gemini's fast path gives the same events, verdict and relayed bytes as its general path."""

import pytest

from sse_machine import Limits
from tests.sse_machine.dialects.gemini.events import (
    CALL,
    SIGNED,
    STOP,
    build_candidate,
    build_chunk,
    build_text,
    build_usage,
)
from tests.sse_machine.dialects.messages.fast_paths import (
    count_fast_path_frames,
    count_random_fast_path_frames,
)
from tests.support import data

TEXT, THOUGHT = build_text("é"), build_text("Hm", thought=True)
PART = {"text": "a"}
PLAIN = [
    TEXT,
    build_text(""),
    build_text("a", thought=False),
    build_text("a" * 500),
    build_chunk(PART, index=0, top=build_usage(prompt=3, candidates=4)),
    build_chunk(PART, top=build_usage(prompt="3")),
]
NEARLY_PLAIN = [
    THOUGHT,
    CALL,
    STOP,
    b"event: named\n" + TEXT,
    build_text("a", **SIGNED),
    build_text("\ud83d"),
    build_text(5),
    build_chunk(PART, PART),
    build_chunk(PART, index=1),
    build_chunk(PART, top={"responseId": "other"}),
    build_chunk(PART, top={"promptFeedback": {"blockReason": "SAFETY"}}),
    build_chunk(PART, top={"error": {"code": 503}}),
    build_chunk(PART, top={"type": "error"}),
    build_chunk(PART, top={"usageMetadata": 7}),
    data({"candidates": [build_candidate(PART)] * 2}),
    TEXT.replace(b"{", b'{"a": %b%b, ' % (b"[" * 300, b"]" * 300), 1),
]


@pytest.mark.parametrize("event", PLAIN)
def test_a_delta_of_the_last_part_takes_the_fast_path(monkeypatch, event):
    assert count_fast_path_frames(monkeypatch, "gemini", [TEXT] * 3 + [event, TEXT, STOP]) == 2


@pytest.mark.parametrize("event", NEARLY_PLAIN)
def test_any_other_chunk_takes_the_general_path(monkeypatch, event):
    assert count_fast_path_frames(monkeypatch, "gemini", [TEXT] * 4 + [event, TEXT, STOP]) in (1, 2)
    assert count_fast_path_frames(monkeypatch, "gemini", [TEXT] * 3 + [event, STOP]) == 0


def test_thinking_takes_the_fast_path_up_to_a_chunk_that_could_exceed_the_limit(monkeypatch):
    limits = Limits(content_bytes=128 + 4 * len("Hm") + len(THOUGHT) - len(b"data: \n\n"))
    assert count_fast_path_frames(monkeypatch, "gemini", [THOUGHT] * 7, limits=limits) == 2


def test_random_streams(monkeypatch):
    def build_stream(rng):
        return [*rng.choices(PLAIN * 6 + NEARLY_PLAIN, k=12), STOP]

    assert count_random_fast_path_frames(monkeypatch, "gemini", build_stream) > 100
