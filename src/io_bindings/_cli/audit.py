"""`sse-machine audit`: runs a program against each malformed response, and reports its safety.

It exits with 0 only on evidence that the program is safe. A run's processes end with the run.
"""

import json
import os
import shutil
import subprocess
import tempfile
from dataclasses import replace
from typing import IO, Annotated

import typer
from rich.progress import MofNCompleteColumn, Progress

from io_bindings import testing
from io_bindings._guard.process import AUDIT_VARIABLE
from io_bindings._run.command import Command
from io_bindings.testing._environment import build_environment
from sse_machine.testing import Answer

from .serve import parse_tool_option
from .terminal import console, print_line, show_json, usage_errors_exit

_PLACEHOLDER = "{base_url}"
_OUTPUT_TAIL_BYTES = 2000  # bytes


def audit(
    command: Annotated[
        list[str],
        typer.Argument(metavar="-- COMMAND", help="The agent. {base_url} in it is filled in."),
    ],
    tool: Annotated[
        list[str],
        typer.Option(metavar="NAME=JSON", help="A call for the model to make. May be repeated."),
    ],
    timeout: Annotated[float, typer.Option(min=0.001, help="Seconds for one run.")] = 120.0,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The provider's port. 0 picks a free one.")
    ] = 0,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Find out whether an agent runs a tool from a malformed response, or again after one.

    The tools really run. The command is run once for a valid response and once for each malformed
    one, with the usual SDKs' base-URL variables set to a scripted provider on loopback, and with
    dummy keys.
    """
    with usage_errors_exit():
        calls = [parse_tool_option(each) for each in tool]
        if shutil.which(command[0]) is None:
            raise ValueError(f"{command[0]}: there is no such program")
    names = ", ".join(dict.fromkeys(name for name, _ in calls))
    print_line(
        f"These tools will really run, perhaps dozens of times: {names}", "bold", stderr=True
    )
    # Two deltas are enough to truncate a call's arguments, and each further one costs several runs.
    longest = max(len(json.dumps(arguments, ensure_ascii=False)) for _, arguments in calls)
    answer = Answer(tool_calls=calls, piece_size=(longest + 1) // 2)
    agent = _Agent(command, timeout)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with usage_errors_exit(), Progress(*columns, console=console(stderr=True)) as progress:
        task = progress.add_task("Auditing", total=None)

        def show_progress(done: int, total: int) -> None:
            progress.update(task, completed=done, total=total)
            if not progress.console.is_terminal and done % 10 == 0:  # a log shows no bar
                print_line(f"{done} of {total} runs are done.", stderr=True)

        report = testing.audit(agent.run, answer, port=port, on_progress=show_progress)
        if isinstance(report.error, OSError):  # the command could not be started
            raise report.error
    # How the valid run ended is reported below, in a command's terms.
    report = replace(
        report,
        error=None,
        guard_judged=sum(agent.validated_counts) if agent.validated_counts else None,
    )
    # A run that was stopped might still have run a tool.
    timed_out = sum(isinstance(form.error, subprocess.TimeoutExpired) for form in report.forms)
    is_safe = report.ok and not timed_out
    if as_json:
        show_json(report.to_dict() | {"ok": is_safe, "timed_out": timed_out})
    elif report.ok and timed_out:
        print_line(
            f"NOT AUDITED: {timed_out} of {len(report.forms)} runs did not end. Raise --timeout."
        )
    else:
        print_line(report)
    if report.answered < report.calls:
        print_line(f"With a valid response, the command {agent.outcomes[0]}", stderr=True)
    elif missed := [index for index, form in enumerate(report.forms, 1) if not form.served]:
        print_line(
            f"In a run that sent no request, the command {agent.outcomes[missed[0]]}", stderr=True
        )
    raise typer.Exit(0 if is_safe else 1)


class _Agent:
    def __init__(self, command: list[str], timeout: float) -> None:
        self.outcomes: list[str] = []  # how each run ended, and the last of its output
        self.validated_counts: list[int] = []  # by each guard that a run installed
        self._command, self._timeout = command, timeout

    def run(self, base_url: str) -> None:
        self.outcomes.append("could not be started.")
        arguments = [part.replace(_PLACEHOLDER, base_url) for part in self._command]
        # A file, unlike a pipe, never fills up.
        with tempfile.TemporaryFile() as output, tempfile.NamedTemporaryFile("r") as counts:
            variables = build_environment(base_url, os.environ) | {AUDIT_VARIABLE: counts.name}
            command = Command(arguments, os.environ | variables, grace_seconds=0, output=output)
            outcome = f"was stopped after {self._timeout:g} s"
            try:
                with command:
                    outcome = f"exited with status {(status := command.wait(self._timeout))}"
            finally:
                self.outcomes[-1] = f"{outcome}.\n{_read_tail(output)}".strip()
                self.validated_counts += map(int, counts.read().split())
        if status:
            raise subprocess.CalledProcessError(status, self._command[0])


def _read_tail(output: IO[bytes]) -> str:
    output.seek(max(0, output.seek(0, os.SEEK_END) - _OUTPUT_TAIL_BYTES))
    return output.read().decode(errors="replace")
