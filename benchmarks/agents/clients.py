"""Each provider's official client, aimed at a bench, with dummy keys and no retries of its own."""

import ssl
from functools import cache

from io_bindings.guard import guard

from .bench import Bench

AWS_KEYS = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy"}
REGION = "us-east-1"
BEDROCK_MODEL = "anthropic.claude-sonnet-4-5-20250929-v1:0"  # libraries choose by a model's name


@cache
def no_trust() -> ssl.SSLContext:
    """The bench speaks plain HTTP, and loading the system's certificates is slow."""
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def http_client(bench: Bench, is_async: bool):
    import httpx2

    kind = httpx2.AsyncClient if is_async else httpx2.Client
    client = kind(verify=no_trust(), trust_env=False)
    if is_async:
        bench.exits.push_async_callback(client.aclose)
    else:
        bench.exits.callback(client.close)
    return client if bench.guard_options is None else guard(client, **bench.guard_options)


def openai_client(bench: Bench, is_async: bool):
    import openai

    kind, http = openai.AsyncOpenAI if is_async else openai.OpenAI, http_client(bench, is_async)
    return kind(base_url=bench.base_url, api_key="dummy", max_retries=0, http_client=http)


def anthropic_client(bench: Bench, is_async: bool):
    import anthropic

    name, options = {
        None: ("Anthropic", {"api_key": "dummy"}),
        "bedrock": (
            "AnthropicBedrock",
            {"aws_access_key": "dummy", "aws_secret_key": "dummy", "aws_region": REGION},
        ),
        "vertex": ("AnthropicVertex", {"region": "r", "project_id": "p", "access_token": "dummy"}),
    }[bench.cell.platform]
    kind, http = getattr(anthropic, "Async" * is_async + name), http_client(bench, is_async)
    return kind(base_url=bench.root_url, max_retries=0, http_client=http, **options)


def genai_client(bench: Bench):
    from google import genai

    trust = {"verify": no_trust(), "ssl": no_trust()}
    options = {"client_args": {"verify": no_trust()}, "async_client_args": trust}
    client = genai.Client(api_key="dummy", http_options={"base_url": bench.root_url, **options})
    bench.exits.push_async_callback(client.aio.aclose)
    return bench.exits.enter_context(client)


def cohere_client(bench: Bench, is_async: bool):
    """It takes only httpx, and not httpx2."""
    import cohere
    import httpx

    http = (httpx.AsyncClient if is_async else httpx.Client)(verify=no_trust(), trust_env=False)
    if is_async:
        bench.exits.push_async_callback(http.aclose)
    else:
        bench.exits.callback(http.close)
    kind = cohere.AsyncClientV2 if is_async else cohere.ClientV2
    return kind("dummy", base_url=bench.root_url, httpx_client=http)


def aws_options(bench: Bench) -> dict:
    from botocore.config import Config

    config = Config(retries={"total_max_attempts": 1})
    return {"endpoint_url": bench.root_url, "region_name": REGION, "config": config, **AWS_KEYS}


def boto3_client(bench: Bench):
    import boto3

    client = boto3.client("bedrock-runtime", **aws_options(bench))
    bench.exits.callback(client.close)
    return client


@cache
def _aiobotocore_session():
    from aiobotocore.session import get_session

    return get_session()


def aiobotocore_client(bench: Bench):
    opening = _aiobotocore_session().create_client("bedrock-runtime", **aws_options(bench))
    return bench.loop.run_until_complete(bench.exits.enter_async_context(opening))
