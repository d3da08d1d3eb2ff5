"""LiteLLM's native routes. Each call names its provider's URL, since Rust ignores our patches."""

import asyncio

import pytest

from benchmarks.agents import CALLS, Bench, Cell
from benchmarks.agents.frameworks import configure_litellm, litellm_options
from benchmarks.agents.sdks import CHAT_TOOLS, MESSAGES, MESSAGES_TOOLS
from io_bindings.guard import Unguarded, install
from io_bindings.testing import Provider
from sse_machine.testing import Answer, Turn

ANSWER = Answer("On it.", tool_calls=CALLS)


def prepare_messages(bench):
    configure_litellm(bench)
    import litellm

    body = {"messages": MESSAGES, "tools": MESSAGES_TOOLS, "max_tokens": 99}

    async def run():
        stream, outcome = bench.cell.streamed, bench.outcome
        create = litellm.anthropic.messages.acreate
        response = await create(**body, **litellm_options(bench), stream=stream)
        if stream:
            async for chunk in response:
                outcome.text += chunk.decode()
        else:
            outcome.text = str(response)

    return run


@pytest.fixture(params=["async stream", "async whole"])
def mode(request):
    return request.param


@pytest.fixture(params=["messages", "messages on bedrock"])
def bench(request, mode):
    with Bench(Cell("LiteLLM", request.param, mode, prepare_messages)) as opened:
        yield opened


def test_a_valid_response_and_its_request_are_unchanged(bench, no_keep_alives):
    unguarded = bench.run_response(ANSWER)
    with install() as installed:
        guarded = bench.run_response(ANSWER)
    assert (guarded.error, installed.judged) == (None, 1)
    assert "delete_files" in guarded.text and guarded.text == unguarded.text
    assert guarded.requests[0].content == unguarded.requests[0].content


def test_a_truncated_response_delivers_no_call(bench):
    for turn in Answer(tool_calls=CALLS, hit_token_limit=True), Turn(ANSWER, cut_at_byte=-60):
        with install():
            outcome = bench.run_response(turn)
        assert outcome.rejection and len(outcome.requests) == 1
        assert "delete_files" not in outcome.text


def test_a_truncated_response_is_retried(bench, no_backoff):
    with install(retries=1, hold="all"):
        outcome = bench.run_response(Turn(ANSWER, cut_at_byte=-60), ANSWER)
    assert (outcome.error, len(outcome.requests)) == (None, 2)
    assert outcome.text.count("delete_files") == 1


def test_the_sync_messages_function_sends_nothing():
    """It has no Python transport, so the guard needs another hook once LiteLLM implements it."""
    import litellm

    with Provider(ANSWER) as provider, install(), pytest.raises(ValueError, match="sync calls"):
        litellm.anthropic.messages.create(
            99, MESSAGES, "anthropic/m", api_base=provider.base_url, api_key="dummy"
        )
    assert provider.requests == []


@pytest.mark.parametrize("is_async", [False, True])
def test_another_native_route_is_unjudged(monkeypatch, is_async):
    """LiteLLM ships a native chat route, which its catalog does not yet select."""
    import litellm
    from litellm.rust_bridge import catalog

    rule = catalog.RouteRule(catalog.Route.CHAT_COMPLETIONS, catalog.Rollout.RUST_REQUIRED)
    monkeypatch.setattr(catalog, "RULES", (rule, *catalog.RULES))

    def complete(**options):
        options |= {"model": "anthropic/m", "messages": MESSAGES, "max_tokens": 99}
        options |= {"api_base": provider.base_url + "/messages", "api_key": "dummy"}
        if is_async:
            return asyncio.run(litellm.acompletion(**options))
        return litellm.completion(**options)

    with Provider(Answer("Hello")) as provider, install():
        with pytest.raises(Unguarded, match="litellm://chat_completions"):
            complete(tools=CHAT_TOOLS)
        assert provider.requests == []
        with pytest.warns(RuntimeWarning, match="unguarded to litellm://chat_completions"):
            assert complete().choices[0].message.content == "Hello"
        with install(unjudged="refuse", skip=["litellm://chat_completions"]):
            assert complete().choices[0].message.content == "Hello"


def test_a_websocket_is_left_to_the_python_client():
    from litellm.rust_bridge.responses import websocket

    with Provider(Turn(status=404)) as provider:
        options = {"url": provider.base_url.replace("http", "ws"), "headers": {}, "timeout": 5}
        with install():
            assert asyncio.run(websocket.connect(**options)) is None
        assert provider.requests == []
        asyncio.run(websocket.connect(**options))
    assert len(provider.requests) == 1
