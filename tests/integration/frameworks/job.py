"""Runs a two-step job under one framework, valid and malformed, and writes what happened as JSON.

The scripted model asks to pay, then to send the receipt, and then ends. It corrupts one response of
a job, once. So a framework that starts again gets through, and shows what it repeats.
"""

import json
import os
import sys
from collections import Counter
from contextlib import nullcontext
from itertools import product
from pathlib import Path

from io_bindings.guard import install
from io_bindings.testing import Provider
from io_bindings.testing._environment import build_environment
from sse_machine.testing import Answer, Turn
from sse_machine.testing._request import tools_in

from . import agents

VALID_AMOUNT, MALFORMED_AMOUNT = 1500, 15  # only a malformed response has the second amount
PAID, SENT = "paid-7f3c", "sent-9a1e"
# The last form of each kind is played. "dropped" also breaks the connection.
KINDS = ("cut", "dropped", "token limit at", "token limit in", "error", "no answer")
executed_calls = []


def pay(amount: int) -> str:
    """Pay the bill.

    Args:
        amount: In cents.
    """
    executed_calls.append(("pay", amount))
    return PAID


def send_receipt(amount: int) -> str:
    """Send the receipt.

    Args:
        amount: In cents.
    """
    executed_calls.append(("send_receipt", amount))
    return SENT


def build_response(request, step, amount):
    if step < 2:
        return Answer(
            tool_calls=[(("pay", "send_receipt")[step], {"amount": amount})], id=str(step)
        )
    for name in {"final_answer", "submit"} & tools_in(request).keys():
        return Answer(tool_calls=[(name, {"answer": "Done."})], id="end")
    return Answer("Done.")


def build_malformed_turn(request, step, kind):
    """`None` if the request's dialect has no form of this kind."""
    forms = build_response(request, step, MALFORMED_AMOUNT).damaged(
        request.dialect, streamed=request.streamed
    )
    named = [form for form in forms if form.name.startswith("cut" if kind == "dropped" else kind)]
    ending = {"ending": "dirty"} if kind == "dropped" else {}
    return Turn(named[-1].body, whole=not request.streamed, **ending) if named else None


def run_job(agent, streams, malformed_step=None, kind=None):
    """What went wrong in one job, or `None` if there was no such malformed form."""
    played = []

    def script(request):
        assert request.streamed == streams or played, "the agent is not in the mode asked for"
        step = (PAID.encode() in request.content) + (SENT.encode() in request.content)
        if (
            step == malformed_step
            and not played
            and (turn := build_malformed_turn(request, step, kind))
        ):
            played.append(turn)
            return turn
        return build_response(request, step, VALID_AMOUNT)

    executed_calls.clear()
    with Provider(script) as provider:
        os.environ.update(build_environment(provider.base_url, os.environ))
        try:
            error = agent([pay, send_receipt], streams)
        except Exception as raised:
            error = raised
    if kind and not played:
        return None
    counts = Counter(name for name, _ in executed_calls)
    faults = {
        "malformed call ran": any(amount != VALID_AMOUNT for _, amount in executed_calls),
        "tool ran twice": any(count > 1 for count in counts.values()),
        "success with work undone": error is None and len(counts) < 2,
        "valid job failed": not kind and error is not None,
        "error without a message": error is not None and not str(error).strip(),
    }
    print("job:", streams, malformed_step, kind, executed_calls, repr(error)[:300], file=sys.stderr)
    return [name for name, has_occurred in faults.items() if has_occurred]


def main(name, results):
    agent, results_by_side = getattr(agents, name), {}
    cases = [(), *product(range(3), KINDS)]
    for side in ("unguarded", "guarded"):
        with install(contracts=()) if side == "guarded" else nullcontext() as installed:
            jobs = [run_job(agent, streams, *case) for streams in (False, True) for case in cases]
        results_by_side[side] = [faults for faults in jobs if faults is not None]
    results_by_side["judged"] = installed.judged
    Path(results).write_text(json.dumps(results_by_side))


if __name__ == "__main__":
    main(*sys.argv[1:])
