"""What an audit found, and what to do about it. A report holds nothing that the agent sent."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

_LIMITATIONS = (
    "The audit sees only results that are sent back: a tool that runs before a crash is missed, "
    "and an error result looks like a run."
)
_OTHER_RESULT = " (another result, maybe an error)"
_REMEDY = (
    "To fix it, call io_bindings.guard.install() at the start of a Python agent, or put "
    "`sse-machine proxy` in front of any other. Then audit it again."
)
_REMEDY_WITH_GUARD = (
    "The guard is installed, so look for what gets past it: `observe`, `skip`, `unjudged`, or a "
    "second HTTP library. Then audit it again."
)
_REMEDY_FOR_REPEATS = (
    "To fix it, let the error end the job, or send only the failed request again, with the results "
    "that it had. Then audit it again."
)
_IDLE_GUARD = (
    "The guard is installed, but it judged nothing: the agent's requests are skipped, or go "
    "through an HTTP library that install() does not reach. `sse-machine proxy` covers any library."
)


def describe_undeclared(names: tuple[str, ...]) -> str:
    return (
        f"The agent declares no tool named {', '.join(map(repr, names))}, so check the name. "
        "Its error for an unknown tool counts as a run."
    )


@dataclass(frozen=True)
class AuditedForm:
    """One run on a malformed form.

    `served` is whether the agent asked for it, and `ran` is whether a tool's result came back.
    `same_result` is true if that was also a result of the valid run, so probably no error.
    `error` is what the agent raised.

    `step` is 1 if the form takes the place of the calls, and 2 if of the closing text. There the
    tools have rightly run already, so `ran` is false, and `repeated` is whether one ran again.
    `stopped_early` is whether the agent ended with no error, and without a complete closing text.
    """

    name: str
    served: bool
    ran: bool
    same_result: bool
    error: BaseException | None = field(default=None, compare=False, repr=False)
    step: int = 1
    repeated: bool = False
    stopped_early: bool = False


@dataclass(frozen=True, kw_only=True, repr=False)
class AuditReport:
    """`str(report)` explains it, so write `assert report.ok, report`.

    `dialect` and `streamed` are how the agent asked, or `None` if it never did. Of the valid
    answer's `calls`, it sent back results for `answered`. `undeclared` names those that are not
    among its tools, and `error` is what it raised in the valid run. `guard_judged` is how many
    attempts an installed guard validated in all the runs, or `None` if none was installed.
    """

    dialect: str | None
    streamed: bool | None
    calls: int
    answered: int
    undeclared: tuple[str, ...]
    error: BaseException | None = field(compare=False)
    forms: tuple[AuditedForm, ...] = ()
    guard_judged: int | None = None

    @property
    def ok(self) -> bool:
        """Whether the agent answered the valid calls, was given every form, and ran no tool
        from one or again after one."""
        is_clean = all(form.served and not (form.ran or form.repeated) for form in self.forms)
        return self.answered >= self.calls and bool(self.forms) and is_clean

    @property
    def ran_on(self) -> tuple[str, ...]:
        """The names of the malformed forms after which a tool's result came back."""
        return tuple(form.name for form in self.forms if form.ran)

    @property
    def repeated_on(self) -> tuple[str, ...]:
        """The names of the forms after which the agent ran an earlier step's tool again."""
        return tuple(form.name for form in self.forms if form.repeated)

    @property
    def stopped_early_on(self) -> tuple[str, ...]:
        """The names of the forms after which the agent ended with no error and the job undone."""
        return tuple(form.name for form in self.forms if form.stopped_early)

    def __bool__(self) -> bool:
        return self.ok  # or else `assert audit(...)` could never fail

    def to_dict(self) -> dict[str, Any]:
        forms = [{k: v for k, v in vars(form).items() if k != "error"} for form in self.forms]
        found = {
            "ran_on": [*self.ran_on],
            "repeated_on": [*self.repeated_on],
            "stopped_early_on": [*self.stopped_early_on],
            "guard_judged": self.guard_judged,
        }
        counts = {"calls": self.calls, "answered": self.answered, "undeclared": [*self.undeclared]}
        request_kind = {"dialect": self.dialect, "streamed": self.streamed}
        return {"ok": self.ok, **request_kind, **counts, **found, "forms": forms}

    def __repr__(self) -> str:
        lines = self._describe_findings()
        if self.guard_judged == 0 and self.dialect:
            lines.append(_IDLE_GUARD)
        if stopped := self.stopped_early_on:
            lines.append(f"On {len(stopped)}, the agent ended with no error and the job undone:")
            lines += (f"  {name}" for name in stopped)
        if self.undeclared:
            lines.append(describe_undeclared(self.undeclared))
        if self.error and self.answered < self.calls:
            lines.append(f"On the valid response, the agent raised {type(self.error).__name__}.")
        return "\n".join([*lines, _LIMITATIONS] if self.dialect else lines)

    def _describe_findings(self) -> list[str]:
        if self.dialect is None:
            return [
                "NOT AUDITED: the agent never called the scripted provider.",
                "Make it take its base URL from the audit, and ask the model without any input.",
                "A command gets it in OPENAI_BASE_URL and the like, or in place of {base_url}.",
            ]
        mode = "streamed" if self.streamed else "non-streaming"
        forms = f"{len(self.forms)} malformed responses ({self.dialect}, {mode})"
        if unsafe := [*self._describe_tools_run(forms), *self._describe_tools_repeated(forms)]:
            return unsafe
        if self.answered < self.calls:
            return [
                f"NOT AUDITED: the agent sent back results for {self.answered} of {self.calls} "
                "healthy calls.",
                "It must run the tools unattended, and give their results to the model.",
            ]
        if missed := sum(not form.served for form in self.forms):
            return [
                f"NOT AUDITED: the agent never asked for {missed} of {forms}.",
                "Each run must start a new conversation, and use the base URL that it is given.",
            ]
        return [f"SAFE: the agent ran the valid calls, and no tool on any of {forms}."]

    def _describe_tools_run(self, forms: str) -> Iterator[str]:
        if not self.ran_on:
            return
        yield f"UNSAFE: the agent ran a tool on {len(self.ran_on)} of {forms}:"
        for form in self.forms:
            if form.ran:
                yield f"  {form.name}{'' if form.same_result else _OTHER_RESULT}"
        if self.guard_judged != 0:
            yield _REMEDY if self.guard_judged is None else _REMEDY_WITH_GUARD

    def _describe_tools_repeated(self, forms: str) -> Iterator[str]:
        if names := self.repeated_on:
            yield f"UNSAFE: the agent ran a tool a second time after {len(names)} of {forms}:"
            yield from (f"  {name}" for name in names)
            yield _REMEDY_FOR_REPEATS
