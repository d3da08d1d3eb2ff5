"""How many long jobs and live chats finish on a route that truncates one response in ten.

The agent is a plain loop on the openai SDK's stream helper. Each step is a batch of two calls. A
truncation ends the body cleanly after a random event, and asks for no backoff before a retry.

A chat shows each text delta as it arrives. Its scripted model repeats the anchor, at times after a
preamble or a restart; in the last row it does not in two of five cases. The time to the first text
is the median over valid responses that are paced.
"""

import json
import logging
import random
import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import openai

from io_bindings.guard import install
from io_bindings.testing import Provider
from sse_machine.testing import Answer, ContinuingModel, Turn

JOBS, STEPS, TRUNCATION_RATE = 200, 50, 0.1
OUTCOMES = FINISHED, FAILED, STOPPED = "Finished", "Ended in an error", "Stopped early in silence"
WRONG = "Wrong calls run"
AGENTS = {
    "Unguarded": None,
    "`install()`": {},
    '`install(retries=5, hold="all")`': {"retries": 5, "hold": "all"},
}

CONVERSATIONS, TURNS, LATENCY_ROUNDS, PACE_SECONDS = 200, 5, 15, 0.005
CHAT_ANSWER = Answer(
    "Your order left our warehouse on Monday, and the carrier expects to deliver it by Friday. "
    "I will look up the tracking number for you now.",
    tool_calls=[("track", {"order": "A-1500"})],
)
COMPLIANT = ("repeat_anchor", "add_preamble", "restart_before_anchor")
UNRELIABLE = (*COMPLIANT, "paraphrase", "restart_after_anchor")
CONTINUING = {"retries": 5, "continue_text": True}
CHAT_COLUMNS = _, ERRORS, DUPLICATED = FINISHED, "Errors shown", "Duplicated characters"
# The guard's options, the application's own retry count, and how the model continues.
CHATS = {
    "Unguarded": (None, 0, COMPLIANT),
    "Unguarded, with five retries of its own": (None, 5, COMPLIANT),
    "`install()`": ({}, 0, COMPLIANT),
    "`install(retries=5)`": ({"retries": 5}, 0, COMPLIANT),
    '`install(retries=5, hold="all")`': ({"retries": 5, "hold": "all"}, 0, COMPLIANT),
    "`install(retries=5, continue_text=True)`": (CONTINUING, 0, COMPLIANT),
    "The same, where two of five continuations fail": (CONTINUING, 0, UNRELIABLE),
}


def _build_batch(step: int) -> list:
    return [("copy", {"path": f"/srv/{step}"}), ("delete", {"path": f"/srv/{step}"})]


def _build_handler(generator: random.Random):
    def respond(request) -> Turn:
        step = int(request.body["messages"][0]["content"])
        events = Answer("On it.", tool_calls=_build_batch(step), piece_size=10).events()
        if generator.random() < TRUNCATION_RATE:
            events = events[: generator.randrange(len(events))]
        return Turn(b"".join(events), headers={"retry-after-ms": "0"})

    return respond


def _run_job(client: openai.OpenAI, counts: Counter) -> str:
    """A call is wrong if its arguments are, or if it runs without the rest of its batch."""
    for step in range(STEPS):
        messages = [{"role": "user", "content": str(step)}]
        try:
            with client.chat.completions.stream(model="m", messages=messages) as stream:
                tool_calls = stream.get_final_completion().choices[0].message.tool_calls or ()
            calls = [
                (call.function.name, json.loads(call.function.arguments)) for call in tool_calls
            ]
        except Exception:
            return FAILED
        if not calls:
            return STOPPED
        counts[WRONG] += len(calls) * (calls != _build_batch(step))
    return FINISHED


@contextmanager
def _open_client(options: dict | None, handler) -> Iterator[openai.OpenAI]:
    with (
        nullcontext() if options is None else install(contracts=(), **options),
        Provider(handler) as provider,
        openai.DefaultHttpxClient(trust_env=False) as http,
    ):
        yield openai.OpenAI(base_url=provider.base_url, api_key="dummy", http_client=http)


def _run_jobs(options: dict | None, jobs: int) -> Counter:
    counts = Counter()
    with _open_client(options, _build_handler(random.Random(1))) as client:
        for _ in range(jobs):
            counts[_run_job(client, counts)] += 1
    return counts


def _build_chat_handler(generator: random.Random, behaviors: tuple):
    def respond(request) -> Turn:
        turn = ContinuingModel(CHAT_ANSWER, generator.choice(behaviors))(request)
        events = turn.body.events()
        if generator.random() < TRUNCATION_RATE:
            events = events[: generator.randrange(len(events))]
        return Turn(b"".join(events), headers={"retry-after-ms": "0"})

    return respond


def _stream_choices(client: openai.OpenAI) -> Iterator:
    messages = [{"role": "user", "content": "Where is my order?"}]
    with client.chat.completions.create(model="m", messages=messages, stream=True) as stream:
        for chunk in stream:
            yield from chunk.choices


def _run_conversation(client: openai.OpenAI, own_retries: int) -> Counter:
    counts = Counter()
    for _ in range(TURNS):
        shown_text, finish_reason = "", None
        for _ in range(own_retries + 1):
            try:
                for choice in _stream_choices(client):
                    shown_text += choice.delta.content or ""
                    finish_reason = choice.finish_reason
            except openai.OpenAIError:
                return counts + Counter([ERRORS])
            if finish_reason:
                break
        if not (finish_reason and shown_text.endswith(CHAT_ANSWER.text)):
            return counts
        counts[DUPLICATED] += len(shown_text) - len(CHAT_ANSWER.text)
    return counts + Counter([FINISHED])


def _measure_first_text(options: dict | None) -> float:
    """The first request also opens the connection, so the second is measured."""
    with _open_client(options, Turn(CHAT_ANSWER, pace=PACE_SECONDS)) as client:
        for _ in range(2):
            start = time.perf_counter()
            times = [time.perf_counter() for each in _stream_choices(client) if each.delta.content]
    return times[0] - start


def generate_chat_table(share: float) -> Iterator[str]:
    conversation_count = max(1, int(CONVERSATIONS * share))
    title = f"Live chat, on {conversation_count} conversations of {TURNS} turns"
    yield f"| {title} | {' | '.join(CHAT_COLUMNS)} | First text (ms) |"
    yield "| --- |" + " ---: |" * (len(CHAT_COLUMNS) + 1)
    durations = defaultdict(list)
    for _ in range(max(1, int(LATENCY_ROUNDS * share))):  # interleaved, so that load affects all
        for name, (options, _, _) in CHATS.items():
            durations[name].append(_measure_first_text(options))
    for name, (options, own_retries, behaviors) in CHATS.items():
        with _open_client(options, _build_chat_handler(random.Random(1), behaviors)) as client:
            results = (_run_conversation(client, own_retries) for _ in range(conversation_count))
            counts = sum(results, Counter())
        if options is not None and counts[DUPLICATED]:
            raise SystemExit("a guarded chat showed duplicated text")
        seconds = statistics.median(durations[name])
        cells = " | ".join(str(counts[column]) for column in CHAT_COLUMNS)
        yield f"| {name} | {cells} | {seconds * 1000:.1f} |"


def table(share: float) -> Iterator[str]:
    jobs, columns = max(1, int(JOBS * share)), (*OUTCOMES, WRONG)
    yield f"| Agent, on {jobs} jobs of {STEPS} steps | {' | '.join(columns)} |"
    yield "| --- |" + " ---: |" * len(columns)
    logging.disable(logging.WARNING)  # each rejection is logged
    for name, options in AGENTS.items():
        counts = _run_jobs(options, jobs)
        if options is not None and (counts[WRONG] or counts[STOPPED]):
            raise SystemExit("a guarded agent ran a wrong call, or stopped early in silence")
        yield f"| {name} | {' | '.join(str(counts[column]) for column in columns)} |"
    yield ""
    yield from generate_chat_table(share)
    logging.disable(logging.NOTSET)
