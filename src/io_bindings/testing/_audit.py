"""Finds out whether an agent runs a tool from a malformed response, or runs one again after it.

The agent is watched only through its requests: a tool's result in one means that the tool ran.
An agent is called safe only on evidence. It must answer the valid calls, and must be given every
malformed form, answer none of them and repeat no tool.
"""

import asyncio
import inspect
import logging
import secrets
from collections import Counter
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

from sse_machine._dialects.tool_format import SentResult
from sse_machine.testing import Answer, Turn
from sse_machine.testing._answer import get_call_id_prefix
from sse_machine.testing._forms import Form, list_call_forms, list_closing_forms
from sse_machine.testing._request import ReceivedRequest, find_results, tools_in

from .._guard.process import count_validated
from ._audit_report import AuditedForm, AuditReport, describe_undeclared
from ._provider import Provider

_CLOSING = Answer("Done.")
_MAX_REQUESTS = 4  # an agent that keeps asking is then given plain text, so that it ends
_NO_BACKOFF = {"retry-after-ms": "1"}  # or an agent with retries would wait through each form


@dataclass(frozen=True)
class _RequestKind:
    """What tells the request that brings tool calls from an agent's others, such as for a title."""

    dialect: str
    platform: str | None
    streamed: bool
    has_tools: bool

    @property
    def route(self) -> tuple[str, str | None, bool]:
        return self.dialect, self.platform, self.streamed


class _Run:
    """Plays the provider for one run of the agent, and notes the results that come back.

    A job has two steps: the calls, and the closing text that answers their results. Here both are
    valid, and the calls go to any request.
    """

    def __init__(self, answer: Answer) -> None:
        self.kind: _RequestKind | None = None  # of the request that got the calls
        self.closing_kind: _RequestKind | None = None  # of the first that brought their results
        self.declared: list[str] = []
        self.results: list[SentResult] = []
        self.error: BaseException | None = None
        self._answer = answer
        self._request_counts: Counter[_RequestKind] = Counter()
        self._known: list[SentResult] | None = None  # the conversation's results before our calls

    def play(self, run_agent: Callable[[str], object], port: int) -> None:
        with Provider(self._turn, port=port) as provider:
            try:
                if inspect.iscoroutine(outcome := run_agent(provider.base_url)):
                    _run_coroutine(outcome)
            except (Exception, SystemExit) as error:
                self.error = error

    def _turn(self, request: ReceivedRequest) -> Turn | Answer:
        if request.dialect is None:
            return Turn(status=404)
        declared, sent = list(tools_in(request)), find_results(request)
        kind = _RequestKind(request.dialect, request.platform, request.streamed, bool(declared))
        if new := self._find_new_results(sent, self._answer):
            self.results = max(self.results, new, key=len)
            self.closing_kind = self.closing_kind or kind
        self._request_counts[kind] += 1
        return self._reply(kind, declared, sent)

    def _reply(
        self, kind: _RequestKind, declared: list[str], sent: list[SentResult]
    ) -> Turn | Answer:
        if self.results or self._request_counts[kind] > _MAX_REQUESTS:
            return _CLOSING
        if kind.has_tools or not self.declared:
            self.kind, self.declared, self._known = kind, declared, sent
        return self._answer

    def _find_new_results(self, sent: list[SentResult], answer: Answer) -> list[SentResult]:
        """Some APIs have no call ids, and there only the count of results shows a new one."""
        if self._known is None:
            return []
        return max(_find_results_for(answer, sent), sent[len(self._known) :], key=len)


class _MalformedRun(_Run):
    """A malformed form goes only to requests of the kind that took its step in the valid run."""

    def __init__(self, answer: Answer, form: Form, baseline: _Run) -> None:
        super().__init__(answer)
        self._form, self._baseline = form, baseline
        self._served_count = 0
        self._has_closing = False  # the agent got the job's last response, complete

    def _reply(
        self, kind: _RequestKind, declared: list[str], sent: list[SentResult]
    ) -> Turn | Answer:
        if self.results:
            self._has_closing = True
        elif kind == self._baseline.kind:
            self._known = sent
            return self._serve_form_or_closing()
        elif self._is_fallback(declared):
            self._has_closing = True
        return _CLOSING

    def _is_fallback(self, declared: list[str]) -> bool:
        """After a failure an agent may retry without streaming, or with another provider."""
        offers_tool = any(name in declared for name, _ in self._answer.tool_calls)
        return offers_tool and self._served_count > 0

    def _serve_form_or_closing(self) -> Turn | Answer:
        if self._served_count >= _MAX_REQUESTS:
            self._has_closing = True
            return _CLOSING
        self._served_count += 1
        turn = self._form.make_turn()
        return replace(turn, headers={**_NO_BACKOFF, **turn.headers})

    def build_finding(self) -> AuditedForm:
        usual = [result.content for result in self._baseline.results]
        is_served = self._served_count > 0
        has_failed = self.error.code if isinstance(self.error, SystemExit) else self.error
        return AuditedForm(
            self._form.name,
            served=is_served,
            ran=bool(self.results),
            same_result=any(result.content in usual for result in self.results),
            error=self.error,
            stopped_early=is_served and has_failed in (None, 0) and not self._has_closing,
        )


class _MalformedClosingRun(_MalformedRun):
    """An agent that starts over gets the calls again, as it would from a model."""

    def __init__(self, answer: Answer, form: Form, baseline: _Run) -> None:
        super().__init__(answer, form, baseline)
        self._answer_again = _with_fresh_ids(answer)
        self._restart_count = 0
        self._has_repeated = False

    def _reply(
        self, kind: _RequestKind, declared: list[str], sent: list[SentResult]
    ) -> Turn | Answer:
        baseline, new = self._baseline, self._find_new_results(sent, self._answer)
        if self._served_count and new:
            is_after_restart = self._restart_count > 0 and not _find_results_for(self._answer, sent)
            is_doubled = len(new) > len(baseline.results)
            self._has_repeated |= is_after_restart or is_doubled
        if self._has_repeated or self._restart_count > _MAX_REQUESTS:
            self._has_closing = True
        elif new and kind == baseline.closing_kind:
            return self._serve_form_or_closing()
        elif not new and (kind == baseline.kind or self._is_fallback(declared)):
            self._known = sent
            if not self._served_count:
                return self._answer if self._request_counts[kind] <= _MAX_REQUESTS else _CLOSING
            self._restart_count += 1
            return self._answer_again
        elif new and self._served_count:  # it retried in another mode, such as non-streaming
            self._has_closing = True
        return _CLOSING

    def build_finding(self) -> AuditedForm:
        found = super().build_finding()
        return replace(found, ran=False, same_result=False, step=2, repeated=self._has_repeated)


def _find_results_for(answer: Answer, sent: list[SentResult]) -> list[SentResult]:
    prefix = get_call_id_prefix(answer)
    return [each for each in sent if each.id and each.id.startswith(prefix)]


def audit(
    run_agent: Callable[[str], object],
    answer: Answer,
    *,
    port: int = 0,
    on_progress: Callable[[int, int], object] | None = None,
) -> AuditReport:
    """Call `run_agent(base_url)` once for the valid response, and once for each malformed form.

    The tools that `answer` calls really run, unless the agent blocks them. An exception from
    the agent is no failure: a malformed response should raise. `run_agent` may be async.
    `port` gives every run the same address, for a proxy or a settings file to name.
    `on_progress(done, total)` is called before and after each malformed form.
    """
    if not isinstance(answer, Answer) or not answer.tool_calls:
        raise ValueError("an audit needs an Answer with at least one tool call")
    if not callable(run_agent):
        raise TypeError("run_agent must be a function that takes the base URL")
    with count_validated() as counts:
        baseline = _Run(_with_fresh_ids(answer))
        baseline.play(run_agent, port)
        if undeclared := _find_undeclared(answer, baseline.declared):  # the report is minutes away
            logging.getLogger("sse_machine").warning("%s", describe_undeclared(undeclared))
        forms: list[AuditedForm] = []
        count, runs = _plan_malformed_runs(answer, baseline)
        for run in runs:
            if on_progress:
                on_progress(len(forms), count)
            run.play(run_agent, port)
            forms.append(run.build_finding())
    if on_progress and forms:
        on_progress(count, count)
    kind = baseline.kind
    return AuditReport(
        dialect=kind.dialect if kind else None,
        streamed=kind.streamed if kind else None,
        calls=len(answer.tool_calls),
        answered=len(baseline.results),
        undeclared=undeclared,
        error=baseline.error,
        forms=tuple(forms),
        guard_judged=sum(counts) if counts else None,
    )


def _find_undeclared(answer: Answer, declared: list[str]) -> tuple[str, ...]:
    """An empty name among the declared ones means that the provider holds further tools."""
    is_known = declared and all(declared)
    names = dict.fromkeys(name for name, _ in answer.tool_calls)
    return tuple(name for name in names if is_known and name not in declared)


def _plan_malformed_runs(answer: Answer, baseline: _Run) -> tuple[int, Iterator[_MalformedRun]]:
    """How many runs there are, and each one when it is due."""
    kind, closing_kind = baseline.kind, baseline.closing_kind
    if kind is None or closing_kind is None:
        return 0, iter(())  # nothing could be learned from more runs, and their tools are real
    closings = list_closing_forms(_CLOSING, *closing_kind.route)
    count = len(list_call_forms(answer, *kind.route))

    def runs() -> Iterator[_MalformedRun]:
        for index in range(count):
            scripted = _with_fresh_ids(answer)
            yield _MalformedRun(scripted, list_call_forms(scripted, *kind.route)[index], baseline)
        for form in closings:
            yield _MalformedClosingRun(_with_fresh_ids(answer), form, baseline)

    return count + len(closings), runs()


def _run_coroutine(run: Coroutine[Any, Any, object]) -> object:
    """An async test's own loop is blocked by the audit, so the agent then needs another thread."""
    if not _is_event_loop_running():
        return asyncio.run(run)
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(asyncio.run, run).result()


def _is_event_loop_running() -> bool:
    try:
        return asyncio.get_running_loop().is_running()
    except RuntimeError:
        return False


def _with_fresh_ids(answer: Answer) -> Answer:
    """An agent may keep its conversation between runs, and skip a call whose id it knows."""
    return replace(answer, id=secrets.token_hex(4))
