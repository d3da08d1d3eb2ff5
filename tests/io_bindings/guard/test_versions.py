"""What must hold under every version of an SDK that the guard serves.

CI runs this file twice: with the current SDKs, and with `requirements/oldest.txt`. So it uses
nothing from the other tests.
"""

import asyncio
import json
import ssl
from functools import partial

import aiohttp
import anthropic
import boto3
import openai
import pytest
import urllib3
from google import genai

from io_bindings.guard import Unguarded, guard, install
from io_bindings.testing import Provider
from sse_machine import StreamRejected
from sse_machine.testing import Answer, Turn

CALLS = [("wipe", {"path": "/a"})]
ANSWER = Answer("On it.", tool_calls=CALLS, piece_size=99)
MALFORMED = Answer(tool_calls=CALLS, hit_token_limit=True), Turn(ANSWER, cut_at_byte=-40)
BODY = {"model": "m", "messages": [], "max_tokens": 99}
EMPTY_SSL_CONTEXT = ssl.SSLContext(
    ssl.PROTOCOL_TLS_CLIENT
)  # loading the system's certificates is slow

pytestmark = pytest.mark.filterwarnings(
    "error::RuntimeWarning", "ignore:Inheritance class AiohttpClientSession"
)


def build_create_method(sdk, url, prefix="", attach=lambda client: client):
    http = attach(getattr(sdk, f"Default{prefix}HttpxClient")(verify=EMPTY_SSL_CONTEXT))
    kind = getattr(sdk, prefix + ("OpenAI" if sdk is openai else "Anthropic"))
    client = kind(base_url=url, api_key="dummy", http_client=http)
    return client, (client.chat.completions if sdk is openai else client.messages).create


def call_generated(sdk, url, stream):
    client, create = build_create_method(sdk, url)
    with client:
        return list(create(**BODY, stream=stream))


def call_generated_async(sdk, url, stream):
    async def run():
        client, create = build_create_method(sdk, url, "Async")
        async with client:
            answer = await create(**BODY, stream=stream)
            return [event async for event in answer] if stream else answer

    return asyncio.run(run())


def genai_client(url):
    options = {"base_url": url, "client_args": {"verify": EMPTY_SSL_CONTEXT}}
    return genai.Client(api_key="dummy", http_options=options)


def call_genai(url, stream):
    client = genai_client(url)
    send_request = (
        client.models.generate_content_stream if stream else client.models.generate_content
    )
    answer = send_request(model="m", contents="Hi")
    return [chunk.function_calls for chunk in answer] if stream else answer.function_calls


def call_genai_async(url, stream):
    async def run():
        client = genai_client(url)
        models = client.aio.models
        try:
            if not stream:
                return (await models.generate_content(model="m", contents="Hi")).function_calls
            chunks = await models.generate_content_stream(model="m", contents="Hi")
            return [chunk.function_calls async for chunk in chunks]
        finally:
            if hasattr(client.aio, "aclose"):
                await client.aio.aclose()

    return asyncio.run(run())


def call_boto3(url, stream):
    keys = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy"}
    client = boto3.client("bedrock-runtime", "us-east-1", endpoint_url=url, **keys)
    send_request = client.invoke_model_with_response_stream if stream else client.invoke_model
    body = send_request(modelId="m", body=json.dumps({"anthropic_version": "v", "messages": []}))[
        "body"
    ]
    return list(body) if stream else body.read()


def call_aiohttp(url, stream):
    async def run():
        data = aiohttp.BytesPayload(json.dumps({**BODY, "stream": stream}).encode())
        async with aiohttp.ClientSession() as session:
            posting = session.post(f"{url}/chat/completions", params={"v": "1"}, data=data)
            async with posting as response:
                return await response.read()

    return asyncio.run(run())


def call_urllib3(url, stream):
    with urllib3.PoolManager() as pools:
        body, target = json.dumps({**BODY, "stream": stream}), f"{url}/chat/completions"
        response = pools.request("POST", target, body=body, preload_content=not stream)
        return b"".join(response.stream()) if stream else response.data


SENDERS = {
    **{
        f"{sdk.__name__}{mode}": partial(send_request, sdk)
        for sdk in (openai, anthropic)
        for mode, send_request in {"": call_generated, " async": call_generated_async}.items()
    },
    "google-genai": call_genai,
    "google-genai async": call_genai_async,
    "boto3": call_boto3,
    "aiohttp": call_aiohttp,
    "urllib3": call_urllib3,
}


@pytest.mark.parametrize("stream", [True, False], ids=["streaming", "non-streaming"])
@pytest.mark.parametrize("name", SENDERS)
def test_a_valid_response_arrives_and_a_rejection_costs_one_request(name, stream):
    with Provider(ANSWER, *MALFORMED) as provider, install(contracts=()) as installed:
        send_request = partial(SENDERS[name], provider.base_url, stream)
        assert "wipe" in repr(send_request())
        for _ in MALFORMED:
            with pytest.raises(StreamRejected):
                send_request()
    assert len(provider.requests) == installed.judged == 3


@pytest.mark.parametrize("sdk", [openai, anthropic])
@pytest.mark.parametrize("native_errors", [True, False])
def test_a_clients_own_guard_costs_one_request_and_a_refusal_none(sdk, native_errors):
    attach = partial(guard, contracts=(), native_errors=native_errors)
    with Provider(*MALFORMED) as provider:
        client, create = build_create_method(sdk, provider.base_url, attach=attach)
        with client:
            for _ in MALFORMED:
                with pytest.raises(StreamRejected) as raised:
                    create(**BODY)
                assert isinstance(raised.value, sdk.APIError) is native_errors
            with pytest.raises(Unguarded):
                client.post("/elsewhere", body={**BODY, "tools": [{}]}, cast_to=object)
    assert len(provider.requests) == 2


@pytest.mark.parametrize("sdk", [openai, anthropic])
def test_a_status_error_has_its_message_in_its_responses_body(sdk):
    with Provider(MALFORMED[0]) as provider, install(), pytest.raises(sdk.APIStatusError) as raised:
        call_generated(sdk, provider.base_url, stream=False)
    assert raised.value.response.json()["error"]["message"] == str(raised.value)
    assert "truncated_by_provider" in str(raised.value)


@pytest.mark.parametrize("observe", [False, True])
@pytest.mark.parametrize("gzip", [False, True])
def test_urllib3_streams_a_response_that_only_its_iterator_holds(observe, gzip):
    with Provider(Turn(ANSWER, gzip=gzip)) as provider, install(observe=observe):
        url = provider.base_url + "/chat/completions"
        with urllib3.PoolManager() as pools:
            post = partial(pools.request, "POST", url, body=json.dumps(BODY), preload_content=False)
            assert b"".join(post().stream(decode_content=True)) == ANSWER.document()
