"""The summary of a run."""

from collections import Counter
from collections.abc import Sequence


def summarize_attempts(attempts: Sequence[tuple[str, str]]) -> list[str]:
    """`attempts` is the result of `RunState.read_attempts`."""
    counts, lines = Counter(kind for kind, _ in attempts), []
    valid_count = counts["valid"] + counts["recovered"]
    if validated_count := valid_count + counts["rejected"]:
        lines.append(
            f"{_format_count(validated_count, 'response')} validated: {valid_count} valid, "
            f"{counts['rejected']} rejected{_format_failures(attempts, 'rejected')}. "
            f"{_format_count(counts['recovered'], 'call')} recovered by a retry."
        )
    elif not counts["observed"]:
        lines.append("NOTHING was protected: no model response passed the proxy or the guard.")
    if counts["observed"]:
        lines.append(
            f"{_format_count(counts['observed'], 'response')} only observed, and NOT protected"
            f"{_format_failures(attempts, 'observed')}."
        )
    if counts["unread"]:
        lines.append(
            f"{_format_count(counts['unread'], 'request')} failed or cancelled before validation"
            f"{_format_failures(attempts, 'unread')}."
        )
    return lines


def _format_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _format_failures(attempts: Sequence[tuple[str, str]], expected_kind: str) -> str:
    counts = Counter(failure for kind, failure in attempts if kind == expected_kind and failure)
    text = ", ".join(f"{count} {failure}" for failure, count in counts.most_common())
    return f" ({text})" if text else ""
