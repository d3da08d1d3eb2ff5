"""Anthropic's beta client removes a block that the provider has withdrawn, also behind us."""

import anthropic
import httpx2
import pytest

from io_bindings.guard import guard
from io_bindings.testing import Provider
from sse_machine.testing import Answer, Turn

STOP = b'"content_block_stop"'


def build_stream():
    """The text block stops as `incomplete`, and the call takes its index."""
    body = Answer("Withdrawn.", tool_calls=[("remove", {"path": "/a"})]).stream("messages")
    body = body.replace(b'"index":1', b'"index":0').replace(b'"index": 1', b'"index": 0')
    return body.replace(STOP, STOP + b', "incomplete": true', 1)


@pytest.mark.parametrize("protection", ["none", "guard", "proxy"])
def test_the_message_has_only_the_call(protection, serve):
    tools = [{"name": "remove", "input_schema": {"type": "object"}}]
    with Provider(Turn(build_stream())) as provider, httpx2.Client() as http_client:
        root_url = provider.base_url.removesuffix("/v1")
        client = anthropic.Anthropic(
            api_key="fake",
            base_url=serve(root_url) if protection == "proxy" else root_url,
            http_client=guard(http_client) if protection == "guard" else http_client,
        )
        with client.beta.messages.stream(
            model="m", max_tokens=99, messages=[{"role": "user", "content": "Go."}], tools=tools
        ) as stream:
            assert [block.type for block in stream.get_final_message().content] == ["tool_use"]
