"""After a checkpoint, google-genai takes an error in mid-stream for a disconnect and resends."""

import pytest
from google import genai

from io_bindings.guard import install
from io_bindings.testing import Provider
from sse_machine import StreamRejected
from sse_machine.testing import Turn
from tests.support import data


def build_event(part, **candidate):
    return data({"candidates": [{"content": {"role": "model", "parts": [part]}, **candidate}]})


def test_a_permanent_rejection_after_a_checkpoint_costs_one_request():
    events = [
        build_event({"text": "On it."}, continuationToken="AAAA"),
        build_event({"functionCall": {"name": "now", "args": {}}}, finishReason="MAX_TOKENS"),
    ]
    config = {"tools": [{"function_declarations": [{"name": "now"}]}]}
    with Provider(Turn(events)) as provider, install():
        options = {"base_url": provider.base_url.removesuffix("/v1")}
        with genai.Client(api_key="fake", http_options=options) as client:
            chunks = client.models.generate_content_stream(model="m", contents="Go.", config=config)
            with pytest.raises(StreamRejected):
                list(chunks)
    assert len(provider.requests) == 1
