"""Makes the guard's errors end a CrewAI task.

After any other exception CrewAI starts the task again from its prompt, and so runs again the tools
that had run. It would do that for our rejection too, which unguarded is no exception at all.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

from .patching import FilterGetter, Patch
lazy from .errors import is_guard_error


def create_patches(crewai: Any, get_filter: FilterGetter) -> list[Patch]:
    def wrap(original: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(original)
        def check(agent: Any, error: Exception, *arguments: Any, **options: Any) -> Any:
            if not (get_filter() and is_guard_error(error)):
                return original(agent, error, *arguments, **options)
            # With its attempts exhausted, CrewAI reports the error and raises it. The count is
            # then restored, for a job that its user restarts.
            used, agent._times_executed = agent._times_executed, agent.max_retry_limit  # noqa: SLF001
            try:
                return original(agent, error, *arguments, **options)
            finally:
                agent._times_executed = used  # noqa: SLF001

        return check

    return [Patch(crewai.Agent, "_check_execution_error", wrap)]
