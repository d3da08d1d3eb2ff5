"""Background jobs of the Responses and Interactions APIs, which outlive their connections."""

from dataclasses import replace
from urllib.parse import parse_qs, urlsplit

from ._answer import Answer, reply_of
from ._request import ReceivedRequest
from ._scripts.script import Json, dump
from ._turn import Turn, build_error_turn, to_turn
from ._writing import BodyWriter


class BackgroundJobs:
    """A handler that creates a job for each POST, and retrieves, resumes or cancels one by its id.

    Each response but a cancellation's plays the next of `turns`, and the last one repeatedly. A job
    keeps the `Answer` of the turn that created it. A later turn supplies only the faults, and its
    `cut_at_event` counts from the request's cursor.
    """

    def __init__(self, *turns: Turn | Answer) -> None:
        self._turns = [*map(to_turn, turns)]
        if not turns or not all(isinstance(turn.body, Answer) for turn in self._turns):
            raise ValueError("turns must have at least one item, and each body must be an Answer")
        self._response_count = 0
        self._jobs: dict[str, Answer] = {}
        self.cancelled_ids: list[str] = []

    @property
    def job_count(self) -> int:
        """How many jobs were created."""
        return len(self._jobs)

    def __call__(self, request: ReceivedRequest) -> Turn:
        if request.dialect not in ("responses", "interactions"):
            return build_error_turn(404, "only Responses and Interactions have background jobs")
        writer, url = BodyWriter(request.dialect), urlsplit(request.target)
        job_id = url.path.removesuffix("/cancel").rpartition("/")[2]
        is_creation = request.method == "POST" and job_id == request.dialect
        if not (is_creation or job_id in self._jobs):
            return build_error_turn(404, "no job has this id")
        if request.method != "GET" and not is_creation:
            self.cancelled_ids.append(job_id)
            return Turn(dump(self._describe_job(job_id, writer)), whole=True)
        turn = self._turns[min(self._response_count, len(self._turns) - 1)]
        self._response_count += 1
        if turn.status >= 400:
            return replace(turn, body=b"")
        if is_creation:
            job_id = self._create_job(turn, writer)
        if not request.streamed:
            return replace(turn, body=dump(self._describe_job(job_id, writer)), whole=True)
        query = parse_qs(url.query)
        cursors = query.get("starting_after") or query.get("last_event_id")
        start = int(cursors[0].removeprefix("event_")) + 1 if cursors else 0
        return replace(turn, body=self._build_events(job_id, writer)[start:])

    def _create_job(self, turn: Turn, writer: BodyWriter) -> str:
        assert isinstance(turn.body, Answer)
        answer = replace(turn.body, id=f"job{self.job_count + 1}")
        job_id: str = writer.script.document(reply_of(answer))["id"]
        self._jobs[job_id] = answer
        return job_id

    def _describe_job(self, job_id: str, writer: BodyWriter) -> Json:
        document = writer.script.document(reply_of(self._jobs[job_id])) | {"background": True}
        if job_id not in self.cancelled_ids:
            return document
        output_key = "output" if "output" in document else "steps"
        return document | {"status": "cancelled", output_key: []}

    def _build_events(self, job_id: str, writer: BodyWriter) -> list[bytes]:
        events = writer.script.stream(reply_of(self._jobs[job_id])).events()
        for index, event in enumerate(events):
            if "response" in event:
                event["response"]["background"] = True
            elif "event_type" in event:
                event["event_id"] = f"event_{index}"
        return [*map(writer.event, events)]
