"""A stored response is retrieved from the upstream with the client's request, and validated."""

import pytest

from sse_machine.testing import Turn
from tests.io_bindings.guard.test_retrieved import ANSWER, EACH_API, LIMITED, stored
from tests.io_bindings.proxy.support import send_raw


@EACH_API
def test_polling_continues_and_only_a_complete_batch_arrives(serve, http, wire, api):
    turns = [stored(api, status="in_progress"), stored(api), stored(api, LIMITED)]
    with wire.provider(*turns, Turn(ANSWER.stream(api))) as provider:
        url = f"{serve(provider, retries=1)}/v1/{api}/1"
        waiting, valid, limited = (http.get(url) for _ in turns)
        streamed = http.get(f"{url}?stream=true")
    assert waiting.json()["status"] == "in_progress" and "delete_files" not in waiting.text
    assert valid.content == turns[1].body and "transfer" in streamed.text
    assert limited.status_code == 400 and "delete_files" not in limited.text


@pytest.mark.parametrize("line", [b"GET /v1/responses/1?a=b", b"POST /v1/responses/1/cancel"])
def test_the_request_keeps_its_method(serve, upstream, line):
    with send_raw(serve(upstream.url), line + b" HTTP/1.1\r\nhost: x\r\n\r\n"):
        _, head = upstream.accept()
    assert head.startswith(line) and (b"content-length" in head) == line.startswith(b"POST")
