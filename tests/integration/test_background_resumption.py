"""A truncated background stream is resumed by its cursor, and its job is created only once."""

import asyncio
import os
from contextlib import contextmanager, suppress

import openai
import pytest
from google import genai
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

from benchmarks.agents import CALLS
from benchmarks.agents.clients import no_trust
from io_bindings.guard import install
from io_bindings.testing import Provider
from sse_machine.testing import Answer, BackgroundJobs, Turn
from tests.drivers import DRIVERS
from tests.support import get_tool_calls

TEXT = "The report is finished and has twelve sections."
ANSWER = Answer(TEXT, tool_calls=CALLS, piece_size=16)

pytestmark = pytest.mark.usefixtures("no_backoff")


@pytest.fixture(params=["guard", "proxy"])
def protect(request, serve):
    """A context manager that serves `jobs`, and yields the root URL for the SDK."""

    @contextmanager
    def open_url(jobs, **options):
        with Provider(jobs) as provider:
            if request.param == "proxy":
                yield serve(provider, contracts=(), **options)
                return
            with install(contracts=(), **options):
                yield provider.base_url.removesuffix("/v1")

    return open_url


def generate_jobs(dialect, answer=ANSWER):
    """Yield a handler for a sample of the truncation points. Its first resumption fails too."""
    point_count = sum(form.name.startswith("cut after") for form in answer.damaged(dialect))
    for point in range(1, point_count, 1 if os.environ.get("SSE_MACHINE_FULL_SWEEP") else 5):
        ending = ("clean", "dirty")[point % 2]
        first, second = (
            Turn(answer, cut_at_event=n, ending=ending) for n in (point, 1 + point % 2)
        )
        jobs = BackgroundJobs(first, second, answer)
        yield jobs
        assert (jobs.job_count, jobs.cancelled_ids) == (1, []), point


def build_openai_client(url):
    http = openai.DefaultHttpxClient(verify=no_trust())
    return openai.OpenAI(base_url=f"{url}/v1", api_key="dummy", max_retries=0, http_client=http)


@pytest.mark.parametrize("options", [{}, {"hold": "all"}, {"continue_text": True}], ids=str)
def test_openai_gets_one_complete_stream(protect, options):
    for jobs in generate_jobs("responses"):
        with (
            protect(jobs, retries=2, **options) as url,
            build_openai_client(url) as client,
            client.responses.stream(model="m", input="Go.", background=True) as stream,
        ):
            deltas = [each.delta for each in stream if each.type == "response.output_text.delta"]
            response = stream.get_final_response()
        assert "".join(deltas) == response.output_text == TEXT
        assert [item.name for item in response.output[1:]] == [name for name, _ in CALLS]


@pytest.mark.parametrize("retries", [0, 2])
def test_pydantic_ai_finishes_whether_it_or_we_resume(protect, retries):
    async def run_agent(url):
        http = openai.DefaultAsyncHttpxClient(verify=no_trust())
        async with openai.AsyncOpenAI(
            base_url=f"{url}/v1", api_key="x", http_client=http
        ) as client:
            model = OpenAIResponsesModel("m", provider=OpenAIProvider(openai_client=client))
            agent = Agent(model, model_settings={"openai_background": True})
            async with agent.run_stream_events("Go.") as events:
                return [event async for event in events][-1].result.output

    answer = Answer(TEXT, piece_size=16)
    # When it resumes by itself, its output lacks any earlier text, also without us.
    jobs = BackgroundJobs(Turn(answer, cut_at_event=4 if retries else 1), answer)
    with protect(jobs, retries=retries) as url:
        assert asyncio.run(run_agent(url)) == TEXT
    assert (jobs.job_count, jobs.cancelled_ids) == (1, [])


def test_without_retries_openai_resumes_by_its_own_cursor(protect):
    for jobs in generate_jobs("responses"):
        with protect(jobs) as url, build_openai_client(url) as client:
            events = []
            stream = client.responses.create(model="m", input="Go.", background=True, stream=True)
            for _ in range(3):
                with stream, suppress(openai.APIConnectionError):
                    for event in stream:
                        events.append(event)
                if events[-1].type == "response.completed":
                    break
                job_id, cursor = events[0].response.id, events[-1].sequence_number
                stream = client.responses.retrieve(job_id, stream=True, starting_after=cursor)
        deltas = [event.delta for event in events if event.type == "response.output_text.delta"]
        items = [event.item for event in events if event.type == "response.output_item.done"]
        assert "".join(deltas) == TEXT
        assert [item.name for item in items[1:]] == [name for name, _ in CALLS]


def test_google_genai_gets_one_complete_stream(protect):
    trust = {
        "client_args": {"verify": no_trust()},
        "async_client_args": {"verify": no_trust(), "ssl": no_trust()},
    }
    for jobs in generate_jobs("interactions"):
        with (
            protect(jobs, retries=2) as url,
            genai.Client(api_key="dummy", http_options={"base_url": url, **trust}) as client,
        ):
            events = [
                *client.interactions.create(model="m", input="Go.", background=True, stream=True)
            ]
        deltas = [event.delta for event in events if event.event_type == "step.delta"]
        steps = [event.step for event in events if event.event_type == "step.start"]
        assert "".join(delta.text for delta in deltas if delta.type == "text") == TEXT
        assert [step.name for step in steps[1:]] == [name for name, _ in CALLS]
        assert events[-1].event_type == "interaction.completed"


@pytest.mark.parametrize("dialect", ["responses", "interactions"])
def test_our_client_resumes(dialect):
    body = {"model": "m", "input": "Go.", "background": True}
    for jobs in generate_jobs(dialect):
        with Provider(jobs) as provider:
            verdict = DRIVERS["sync"].call(provider, body, dialect=dialect, retries=2)
        assert (verdict.text, get_tool_calls(verdict)) == (TEXT, CALLS)
