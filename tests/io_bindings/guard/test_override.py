"""`override_options` and `on_event`, through a real HTTP client."""

import asyncio

import httpx2
import pytest

from io_bindings.guard import install, override_options
from io_bindings.testing import Provider
from sse_machine import StreamRejected, TextDelta
from sse_machine.testing import Answer, Turn
from tests.support import ANSWER, BODY

pytestmark = pytest.mark.usefixtures("no_backoff")
TRUNCATED = Turn(ANSWER, marker=False)


def post(client, provider, **body):
    return client.post(f"{provider.base_url}/chat/completions", json=BODY | {"stream": True} | body)


def test_an_override_ends_with_its_block_and_keeps_the_other_options():
    with Provider(TRUNCATED) as provider, install(retries=1, hold="all"), httpx2.Client() as client:
        with (
            override_options(retries=3),
            override_options(correct=True),
            pytest.raises(StreamRejected) as inner,
        ):
            post(client, provider)
        with pytest.raises(StreamRejected) as outer:
            post(client, provider)
    assert (inner.value.verdict.attempts, outer.value.verdict.attempts) == (4, 2)


def test_concurrent_tasks_each_get_their_own_events():
    async def read_text(client, provider, name):
        events = []
        with override_options(on_event=events.append):
            await post(client, provider, model=name)
        return "".join(event.text for event in events if isinstance(event, TextDelta))

    async def main(provider):
        async with httpx2.AsyncClient() as client:
            return await asyncio.gather(*(read_text(client, provider, name) for name in names))

    names = ["the first model", "the second model"]
    with (
        Provider(lambda request: Turn(Answer(request.body["model"]), pace=0.01)) as provider,
        install(hold="all"),
    ):
        assert asyncio.run(main(provider)) == names


@pytest.mark.parametrize(
    ("options", "error"), [({"retries": -1}, ValueError), ({"retry": 1}, TypeError)]
)
def test_an_invalid_override_raises_at_once(options, error):
    with pytest.raises(error, match="retr"), override_options(**options):
        pass
