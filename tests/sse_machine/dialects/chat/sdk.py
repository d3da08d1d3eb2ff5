"""The relay in front of the real openai SDK, with no socket between them."""

import json

import httpx2
import openai

from sse_machine import Limits, Policy, ResponseHead, SSEDecoder
from sse_machine._request import unpack
from tests.sse_machine.downstream.relaying import SteppedRelay


def build_relay(request, hold="tools", policy=None, **limits):
    relay = SteppedRelay(unpack(request)[0], (), policy or Policy(), Limits(**limits), hold)
    relay.begin(ResponseHead(200, "1.1", {}))
    return relay


def run_relay(request, reads, pace=0, **options):
    """Return the verdict and the relay's output, which has keep-alives if `pace` is set."""
    relay = build_relay(request, **options)
    sent = b"".join(relay.feed(read, index * pace) for index, read in enumerate(reads))
    relay.end()
    return relay.verdict, sent + b"".join(relay.release(relay.verdict))


def parse_events(body):
    return [json.loads(each.data) for each in SSEDecoder().feed(body) if each.data != "[DONE]"]


def build_sdk_client(body, status=200):
    transport = httpx2.MockTransport(lambda _: httpx2.Response(status, content=body))
    client = httpx2.Client(transport=transport)
    return openai.OpenAI(api_key="none", base_url="http://127.0.0.1", http_client=client)
