"""The providers' Python clients raise on a rejection too, in the middle of a stream or before it.

Bedrock's are tried with a bearer key, since a signature cannot pass a proxy.
"""

import json
from dataclasses import replace

import pytest

from io_bindings.testing import Provider
from sse_machine.testing import Answer, Turn
from tests.support import CALLS

MESSAGES = [{"role": "user", "content": "Go."}]


def stream_openai_chat(url):
    import openai

    with openai.OpenAI(base_url=url, api_key="k", max_retries=0) as client:
        yield from client.chat.completions.create(model="m", messages=MESSAGES, stream=True)


def stream_openai_responses(url):
    import openai

    with openai.OpenAI(base_url=url, api_key="k", max_retries=0) as client:
        yield from client.responses.create(model="m", input="Go.", stream=True)


def stream_anthropic_messages(url, kind="Anthropic", **options):
    import anthropic

    with getattr(anthropic, kind)(base_url=url, api_key="k", max_retries=0, **options) as client:
        yield from client.messages.create(model="m", max_tokens=99, messages=MESSAGES, stream=True)


def stream_anthropic_bedrock(url):
    return stream_anthropic_messages(url, "AnthropicBedrock", aws_region="us-east-1")


def stream_google_genai(url):
    from google import genai

    with genai.Client(api_key="k", http_options={"base_url": url}) as client:
        for chunk in client.models.generate_content_stream(model="m", contents="Go."):
            yield chunk.model_dump()  # whose repr is not abbreviated


def stream_ollama_chat(url):
    import ollama

    yield from ollama.Client(url).chat("m", MESSAGES, stream=True)


def stream_google_interactions(url):
    from google import genai

    with genai.Client(api_key="k", http_options={"base_url": url}) as client:
        for event in client.interactions.create(model="m", input="Go.", stream=True):
            yield event.model_dump()


def stream_cohere_chat(url):
    import cohere
    import httpx

    with httpx.Client(trust_env=False) as http:
        client = cohere.ClientV2("k", base_url=url, httpx_client=http)
        no_retries = {"max_retries": 0}
        yield from client.chat_stream(model="m", messages=MESSAGES, request_options=no_retries)


def build_bedrock_client(url):
    import boto3
    from botocore import UNSIGNED
    from botocore.config import Config

    config = Config(signature_version=UNSIGNED, retries={"total_max_attempts": 1})
    client = boto3.client("bedrock-runtime", "us-east-1", endpoint_url=url, config=config)
    # botocore's own bearer signer refuses an http URL.
    client.meta.events.register(
        "before-send", lambda request, **_: request.headers.update(authorization="Bearer k")
    )
    return client


def stream_boto3_converse(url):
    yield from build_bedrock_client(url).converse_stream(modelId="m")["stream"]


def stream_boto3_invoke(url):
    body = json.dumps({"anthropic_version": "1", "messages": MESSAGES})
    yield from build_bedrock_client(url).invoke_model_with_response_stream(modelId="m", body=body)[
        "body"
    ]


@pytest.fixture(
    params=[
        stream_openai_chat,
        stream_openai_responses,
        stream_anthropic_messages,
        stream_anthropic_bedrock,
        stream_google_genai,
        stream_ollama_chat,
        stream_boto3_converse,
        stream_boto3_invoke,
    ]
)
def stream_events(request, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "k")
    return request.param


@pytest.mark.parametrize("text", ["", "On it."], ids=["as a status", "as an event"])
def test_a_rejection_raises(serve, stream_events, text):
    received = []
    answer = Answer(text, tool_calls=CALLS, hit_token_limit=True)
    with Provider(answer) as provider, pytest.raises(Exception, match="sse-machine: "):
        received.extend(stream_events(serve(provider)))
    assert text in str(received) and "remove" not in str(received)


def test_keep_alives_between_attempts_are_in_the_streams_own_framing(
    serve, stream_events, monkeypatch
):
    """An attempt that gets an error status, or no head yet, has no framing of its own."""
    monkeypatch.setattr(
        "sse_machine._downstream.keep_alive.IDLE_KEEP_ALIVE_INTERVAL_SECONDS", 0.002
    )
    answer, short_retry_after = Answer(tool_calls=CALLS), {"retry-after-ms": "10"}
    truncated, busy = (
        Turn(answer, marker=False, headers=short_retry_after),
        Turn(status=503, delay=0.01, headers=short_retry_after),
    )
    with Provider(truncated, busy, answer, truncated, busy) as provider:
        url = serve(provider, retries=2)
        assert "remove" in str(list(stream_events(url)))
        with pytest.raises(Exception, match=r"sse-machine: .* status 503"):
            list(stream_events(url))


@pytest.mark.parametrize("text", ["", "On it."], ids=["as a status", "as an aborted stream"])
@pytest.mark.parametrize("stream_events", [stream_google_interactions, stream_cohere_chat])
def test_clients_that_ignore_error_events_raise_too(serve, stream_events, text):
    received, answer = [], Answer(text, tool_calls=CALLS)
    with Provider(answer, replace(answer, hit_token_limit=True)) as provider:
        url = serve(provider)
        assert "remove" in str(list(stream_events(url)))
        with pytest.raises(Exception, match="peer closed" if text else "sse-machine: "):
            received.extend(stream_events(url))
    assert text in str(received) and "remove" not in str(received)
    assert ("sse-machine: " in str(received)) == bool(text)
