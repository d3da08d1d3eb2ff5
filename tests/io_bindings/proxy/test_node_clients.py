"""Real Node clients behind the proxy: what each of them runs, shows and raises."""

import threading

import pytest

from io_bindings.testing import Provider
from sse_machine.testing import Answer, Turn
from sse_machine.testing._request import find_results
from tests.io_bindings.proxy import node_clients
from tests.io_bindings.proxy.node_clients import CALLS, PAIRS, Outcome
from tests.io_bindings.proxy.support import ABORTED_DIALECTS, TIMEOUT_SECONDS, get_root_url
from tests.support import REFUSING_URL, skip_unless

TEXT = "On it, café."
ANSWER = Answer(TEXT, tool_calls=CALLS, piece_size=16)
CALLS_ONLY = Answer(tool_calls=CALLS, piece_size=16)
EACH_PAIR = pytest.mark.parametrize(("client", "dialect"), PAIRS)
MODES = pytest.mark.parametrize("streamed", [True, False], ids=["streaming", "non-streaming"])


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    skip_unless(node_clients.is_installed(), node_clients.WHAT)
    with node_clients.Node(tmp_path_factory.mktemp("node")) as node:
        yield node


@pytest.fixture
def provider():
    """Serves its `turns` in order, the last one repeatedly, and says "Done." to tools' results."""

    def respond(request):
        if find_results(request):
            return Answer("Done.", id="last")
        return provider.turns.pop(0) if provider.turns[1:] else provider.turns[0]

    with Provider(respond) as provider:
        yield provider


def was_rejected(outcome, dialect):
    is_aborted = dialect in ABORTED_DIALECTS and "terminated" in (outcome.error or "")
    return outcome.calls == [] and (is_aborted or "sse-machine: " in (outcome.error or ""))


@EACH_PAIR
@MODES
def test_a_valid_response_runs_exactly_its_calls(node, serve, provider, client, dialect, streamed):
    provider.turns = [ANSWER]
    assert node.send_job(client, dialect, serve(provider), streamed=streamed) == Outcome(
        CALLS, TEXT
    )


@EACH_PAIR
@MODES
def test_a_malformed_response_runs_nothing_and_raises(
    node, serve, provider, client, dialect, streamed
):
    url = serve(provider)
    for form in ANSWER.damaged(dialect, streamed=streamed):
        provider.turns = [Turn(form.body, whole=not streamed)]
        outcome = node.send_job(client, dialect, url, streamed=streamed)
        assert was_rejected(outcome, dialect), form.name


def test_on_a_websocket_only_a_valid_response_runs_its_calls(node, serve, provider):
    url, provider.turns = serve(provider), [ANSWER]
    assert node.send_job("openaiSocket", "responses", url) == Outcome(CALLS, TEXT)
    for form in ANSWER.damaged("responses"):
        provider.turns = [Turn(form.body)]
        outcome = node.send_job("openaiSocket", "responses", url)
        assert outcome.error and outcome.calls == [], form.name
    assert {request.http_version for request in provider.requests} == {"websocket"}


@EACH_PAIR
def test_truncated_text_raises(node, serve, provider, client, dialect):
    provider.turns = [Turn(Answer(TEXT * 9), cut_at_event=6)]
    assert was_rejected(node.send_job(client, dialect, serve(provider)), dialect)


@EACH_PAIR
@MODES
def test_text_that_has_a_finish_reason_is_as_without_the_proxy(
    node, serve, provider, client, dialect, streamed
):
    turns, url = [Answer(TEXT, hit_token_limit=True)], serve(provider)
    if streamed and dialect in ("chat", "messages"):
        turns.append(Turn(Answer(TEXT), marker=False))
    for turn in turns:
        provider.turns = [turn]
        direct = node.send_job(client, dialect, get_root_url(provider), streamed=streamed)
        assert node.send_job(client, dialect, url, streamed=streamed) == direct


def test_without_the_proxy_the_same_client_runs_half_a_batch(node, provider):
    provider.turns = [Turn(ANSWER, cut_at_event=-5)]
    assert node.send_job("langchain", "chat", get_root_url(provider)).calls == CALLS[:1]


@EACH_PAIR
@pytest.mark.parametrize(
    ("hold", "truncated"), [("tools", CALLS_ONLY), ("all", Answer("Void.", tool_calls=CALLS))]
)
def test_a_retry_is_one_clean_response(
    node, serve, provider, quick_retries, client, dialect, hold, truncated
):
    provider.turns = [Turn(truncated, marker=False), ANSWER]
    url = serve(provider, retries=1, hold=hold)
    assert node.send_job(client, dialect, url) == Outcome(CALLS, TEXT)


@EACH_PAIR
@pytest.mark.parametrize("retries", [0, 1])
def test_keep_alives_and_an_early_head_change_nothing(
    node, serve, provider, monkeypatch, quick_retries, client, dialect, retries
):
    """With a retry left, the client gets them before the start event, and an error with none."""
    monkeypatch.setattr(
        "sse_machine._downstream.keep_alive.IDLE_KEEP_ALIVE_INTERVAL_SECONDS", 0.001
    )
    monkeypatch.setattr("sse_machine._downstream.keep_alive.KEEP_ALIVE_INTERVAL_SECONDS", 0)
    url = serve(provider, retries=retries)
    provider.turns = [Turn(CALLS_ONLY, marker=False, pace=0.003)] * retries + [
        Turn(CALLS_ONLY, pace=0.003)
    ]
    assert node.send_job(client, dialect, url).calls == CALLS
    provider.turns = [Turn(Answer(tool_calls=CALLS, hit_token_limit=True), pace=0.003)]
    assert was_rejected(node.send_job(client, dialect, url), dialect)


@pytest.mark.parametrize(
    ("client", "dialect"), [pair for pair in PAIRS if pair[0] not in ("langchain", "agents")]
)
def test_text_arrives_while_the_response_is_still_open(node, serve, provider, client, dialect):
    """The two frameworks are left out, because here they give only the finished text."""
    provider.turns = [Turn(ANSWER, marker=False, ending="stall")]
    url = serve(provider)
    timer = threading.Timer(TIMEOUT_SECONDS, provider.close)
    timer.start()
    was_open = []

    def on_text(_):
        was_open.append(provider.open_connections > 0)
        provider.close()

    outcome = node.send_job(client, dialect, url, on_text=on_text)
    timer.cancel()
    assert was_open[0] and was_rejected(outcome, dialect)


@EACH_PAIR
def test_each_client_reads_a_status_and_its_message(node, serve, provider, client, dialect):
    provider.turns = [Turn(status=401), Turn(CALLS_ONLY, marker=False)]
    url = serve(provider)
    outcomes = [node.send_job(client, dialect, url) for _ in provider.turns[:]]
    outcomes.append(node.send_job(client, dialect, serve(REFUSING_URL)))
    assert [each.status for each in outcomes] == [401, 502, 502]
    assert [was_rejected(each, dialect) for each in outcomes] == [False, True, True]
