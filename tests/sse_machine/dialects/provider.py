"""One provider on loopback for a test module, which serves the turns that a test sets."""

from contextlib import contextmanager

from io_bindings.testing import Provider
from sse_machine import StreamRejected


@contextmanager
def run_provider():
    """Yields the provider. A test sets its `turns`, of which the last is repeated."""

    def get_next_turn(request):
        return provider.turns.pop(0) if len(provider.turns) > 1 else provider.turns[0]

    with Provider(get_next_turn) as provider:
        yield provider


def drain_stream(stream):
    """What a client yields, and the failure for which the guard then raised, if it did."""
    items = []
    try:
        for item in stream:
            items.append(item)
    except StreamRejected as rejected:
        return items, rejected.verdict.failure
    return items, None
