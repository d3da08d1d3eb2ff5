"""Declares functions as tools, and runs the calls that a verdict released.

A function is called only if the verdict is ok, the arguments pass all that its hints or schema
say, and `approve` agrees. Every call gets a result, because providers refuse a conversation in
which one has none.
"""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, overload

from sse_machine import ToolCall, Verdict
from sse_machine._dialects import find_dialect
from sse_machine._dialects.tool_format import Function as Declared
from sse_machine._dialects.tool_format import flatten_name
from sse_machine._extras import require_extra
from sse_machine._validator.verdict import get_dialect_name

from .execution import USE_ARUN, Job, RunOptions, arun_all, run_all
from .results import ToolRefused
from .signatures import (
    Function,
    get_bound_keywords,
    get_name,
    get_parameters,
    is_async,
    is_generator,
)
lazy from .parameters import Parameters

type _LazyParameters = Parameters  # `dataclass` evaluates annotations, but not an alias
type _Messages = list[dict[str, Any]]
_NO_CONTEXT: Any = inspect.Parameter.empty
_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


@dataclass(frozen=True)
class _Tool:
    function: Function
    name: str
    namespace: str | None
    description: str
    parameters: _LazyParameters
    context: inspect.Parameter | None


class Toolbox:
    """Runs calls in the model's order. A call that is refused or fails gives an error result.

    `approve(call)` is called for each valid call just before it would run. `timeout` is the
    seconds that one call may take, and `concurrency` is how many may run at once.
    `on_error(call, error)` returns the text that the model sees in place of the default,
    which is the message of a `ToolError` or a refusal, and the type name of any other exception.
    `strict` declares every tool in the providers' strict mode.
    """

    def __init__(
        self,
        approve: Callable[[ToolCall], object] | None = None,
        timeout: float | None = None,
        concurrency: int = 1,
        on_error: Callable[[ToolCall, Exception], str | None] | None = None,
        *,
        strict: bool = False,
    ) -> None:
        require_extra(
            "toolbox", "pydantic", "annotated_types", "docstring_parser", "jsonschema_rs", "regex"
        )
        if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
            raise ValueError(
                f"timeout must be a positive number of seconds or None, got {timeout!r}"
            )
        if not isinstance(concurrency, int) or concurrency < 1:
            raise ValueError(f"concurrency must be a positive int, got {concurrency!r}")
        if approve is not None and not callable(approve):
            raise TypeError("approve must be a function of the call")
        if on_error is not None and (not callable(on_error) or is_async(on_error)):
            raise TypeError("on_error must be a sync function of the call and the error")
        self._options = RunOptions(approve, timeout, concurrency, on_error)
        self._is_strict = strict
        self._tools: dict[str, _Tool] = {}  # by the name that a dialect without namespaces uses

    @overload
    def add[F: Function](
        self,
        function: F,
        *,
        name: str | None = None,
        description: str | None = None,
        parameters: Mapping[str, Any] | None = None,
        namespace: str | None = None,
        context: str | None = None,
        strict: bool | None = None,
    ) -> F: ...

    @overload
    def add[F: Function](
        self,
        *,
        name: str | None = None,
        description: str | None = None,
        parameters: Mapping[str, Any] | None = None,
        namespace: str | None = None,
        context: str | None = None,
        strict: bool | None = None,
    ) -> Callable[[F], F]: ...

    def add(
        self,
        function: Function | None = None,
        *,
        name: str | None = None,
        description: str | None = None,
        parameters: Mapping[str, Any] | None = None,
        namespace: str | None = None,
        context: str | None = None,
        strict: bool | None = None,
    ) -> Function:
        """Declare a function. What is not given comes from its name, docstring and type hints.

        `context` names the parameter that gets the context given to `run`; the model neither
        sees nor sets it. Raises `TypeError` if a hint cannot be declared and enforced, and
        `ValueError` for a name that is taken or that providers refuse.
        """

        def declare(function: Function) -> Function:
            own_name = name or get_name(function)
            key = flatten_name(namespace, own_name)
            if not _NAME.fullmatch(key):
                raise ValueError(
                    f"providers refuse the tool name {key!r}: give a `name=` of up to 64 ASCII "
                    "letters, digits, underscores and hyphens"
                )
            if key in self._tools:
                raise ValueError(f"the toolbox already has a tool named {key!r}")
            if namespace == own_name:
                raise ValueError("OpenAI reserves a namespace that has the name of its tool")
            if is_generator(function):
                raise TypeError(f"{key!r} is a generator, which a call would not run: use `return`")
            offered = parameters.get("properties") if parameters else None
            shown = set(offered) if isinstance(offered, Mapping) else set()
            if context in shown:
                raise TypeError(f"`parameters=` shows the context {context!r} to the model")
            # A given schema may choose to offer what a partial binds.
            hidden = (get_bound_keywords(function) - shown) | ({context} if context else set())
            is_strict = self._is_strict if strict is None else strict
            checked = Parameters(function, parameters, hidden, is_strict)
            checked.build_declaration(
                find_dialect("chat").tools
            )  # raises now if no strict mode takes it
            self._tools[key] = _Tool(
                function,
                own_name,
                namespace or None,
                checked.description if description is None else description,
                checked,
                _get_context_parameter(function, context) if context else None,
            )
            return function

        return declare if function is None else declare(function)

    def declarations(self, dialect: str = "chat") -> list[dict[str, Any]]:
        """The request's `tools`. Raises `TypeError` if the dialect cannot take a strict one."""
        api, functions = find_dialect(dialect).tools, []
        for key, tool in self._tools.items():
            try:
                schema, strict = tool.parameters.build_declaration(api), tool.parameters.strict
            except TypeError as error:
                raise TypeError(f"add {key!r} with `strict=False`: {error}") from None
            functions.append(Declared(tool.name, tool.description, schema, strict, tool.namespace))
        return api.declare(functions)

    def run(
        self, verdict: Verdict, *, context: object = _NO_CONTEXT, into: _Messages | None = None
    ) -> _Messages:
        """Run the released calls and return the messages with their results.

        The messages are also appended to `into`, even if the run is interrupted. Raises
        `StreamRejected` unless the verdict is ok, and `TypeError` if it needs `arun` or a
        context. In those cases nothing has run.
        """
        tools = self._get_called_tools(verdict, context)
        if any(is_async(tool.function) for tool in tools):
            raise TypeError(f"an async tool was called: {USE_ARUN}")
        if self._options.approve and is_async(self._options.approve):
            raise TypeError(f"`approve` is async: {USE_ARUN}")
        with self._open_jobs(verdict, context, into) as (jobs, messages):
            run_all(jobs, self._options.concurrency)
        return messages

    async def arun(
        self, verdict: Verdict, *, context: object = _NO_CONTEXT, into: _Messages | None = None
    ) -> _Messages:
        """`run` for async code. A sync tool runs in a worker thread.

        Cancellation starts no further tool, cancels the async ones and waits for the sync ones.
        `into` then still gets a result for every call, with the values of those that finished.
        """
        self._get_called_tools(verdict, context)
        with self._open_jobs(verdict, context, into) as (jobs, messages):
            await arun_all(jobs, self._options.concurrency)
        return messages

    def _get_called_tools(self, verdict: Verdict, context: object) -> list[_Tool]:
        verdict.raise_for_failure()
        tools = [tool for call in verdict.tool_calls if (tool := self._find_tool(call))]
        for tool in tools:
            if context is _NO_CONTEXT and tool.context and tool.context.default is _NO_CONTEXT:
                raise TypeError(f"the tool {tool.name!r} needs a context: pass `context=`")
        return tools

    @contextmanager
    def _open_jobs(
        self, verdict: Verdict, context: object, into: _Messages | None
    ) -> Iterator[tuple[list[Job], _Messages]]:
        """A job for each call, and a list that gets their results however the block ends."""
        jobs = []
        raised: list[Exception] = []
        for sent in verdict.tool_calls:
            tool = self._find_tool(sent)
            # `approve` must see the same name and namespace however the dialect spells them.
            call = replace(sent, name=tool.name, namespace=tool.namespace) if tool else sent
            bind = partial(_bind, tool, call, context)
            jobs.append(Job(sent, call, bind, self._options, raised))
        messages: _Messages = []
        try:
            yield jobs, messages
            if raised:
                raise raised[0]
        finally:
            tools = find_dialect(get_dialect_name(verdict)).tools
            messages += tools.build_turn_results(
                verdict.to_messages(), [job.result for job in jobs]
            )
            if into is not None:
                into += messages

    def _find_tool(self, call: ToolCall) -> _Tool | None:
        if call.kind != "function":
            return None
        namespace = call.namespace
        # OpenAI gives a deferred tool that is in no namespace its own name as one.
        if not namespace or namespace == call.name:
            return self._tools.get(call.name)
        tool = self._tools.get(flatten_name(namespace, call.name))
        return tool if tool and tool.namespace == namespace else None


def _get_context_parameter(function: Function, name: str) -> inspect.Parameter:
    found = get_parameters(function).get(name)
    if found is None or found.kind not in (found.POSITIONAL_OR_KEYWORD, found.KEYWORD_ONLY):
        raise TypeError(f"the function has no keyword parameter {name!r} to take the context")
    return found


def _bind(tool: _Tool | None, call: ToolCall, context: object) -> Callable[[], Any]:
    if tool is None:
        where = f" in {call.namespace!r}" if call.namespace else ""
        raise ToolRefused(f"there is no tool named {call.name!r}{where}")
    keywords = tool.parameters.bind(call.arguments)
    if tool.context and context is not _NO_CONTEXT:
        keywords[tool.context.name] = context
    return partial(tool.function, **keywords)
