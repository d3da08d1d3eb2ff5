"""The scripted model, which gives an agent its job: one response with two shell calls.

Each call appends a line to a file whose name starts with the request's number. So the working
directory shows which calls of which response ran, even if the agent never reports them.
"""

import json

from sse_machine.testing import Answer, Turn
from sse_machine.testing._request import find_results
from tests.integration.agents.scenarios import FILE_SUFFIX


def list_file_names(request_number):
    return [f"{request_number}-{call}{FILE_SUFFIX}" for call in ("first", "second")]


class ScriptedModel:
    def __init__(self, agent, scenario, working_directory):
        self.request_count = 0
        self._agent, self._scenario, self._directory = agent, scenario, working_directory
        self._valid_numbers, self._faulty_numbers = [], []
        self._has_sent_final_text = False

    def respond(self, request):
        if request.dialect is None or not request.content:
            # Status 426 makes Codex fall back from WebSocket to HTTP at once.
            return Turn(status=426 if "upgrade" in request.headers else 404)
        self.request_count += 1
        number = self.request_count
        if f'"{self._agent.shell_tool}"'.encode() not in request.content:
            return Answer("The user asked for two files.")  # a title or a summary
        if find_results(request) and self._read_line_counts(self._valid_numbers):
            self._has_sent_final_text = True
            return Answer("Done.", id=f"r{number}")
        answer, scenario = self._build_answer(number), self._scenario
        if not scenario.build_turn or (self._faulty_numbers and not scenario.is_persistent):
            self._valid_numbers.append(number)
            return answer
        self._faulty_numbers.append(number)
        if not request.streamed:  # Claude Code retries a failed stream as a non-streaming request
            return Turn(answer, marker=False)
        return scenario.build_turn(answer, request.dialect)

    def is_job_finished(self):
        """Return whether both calls of one valid response ran once, and the final text was sent."""
        line_counts = self._read_line_counts(self._valid_numbers)
        expected = [dict.fromkeys(list_file_names(number), 1) for number in self._valid_numbers]
        return self._has_sent_final_text and line_counts in expected

    def has_run_malformed_call(self):
        return bool(self._read_line_counts(self._faulty_numbers))

    def _build_answer(self, number):
        agent = self._agent
        arguments = [
            {agent.command_parameter: f"echo ran >> {name}"} for name in list_file_names(number)
        ]
        return Answer(
            self._scenario.text,
            tool_calls=[(agent.shell_tool, each) for each in arguments],
            piece_size=json.dumps(arguments[0]).index(FILE_SUFFIX),
            id=f"r{number}",
        )

    def _read_line_counts(self, request_numbers):
        paths = (path for number in request_numbers for path in self._directory.glob(f"{number}-*"))
        return {path.name: len(path.read_text().splitlines()) for path in paths}
