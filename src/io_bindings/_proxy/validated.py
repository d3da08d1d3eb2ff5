"""Performs the commands of one model call for the proxy.

However the call ends, a disconnect included, its upstream connection is closed or back in the pool,
and its record is finished.
"""

from contextlib import closing, suppress
from functools import partial

import anyio
import anyio.lowlevel

from sse_machine._call.run import Call
from sse_machine._proxy.reply import render_output
from sse_machine._proxy.upstreams import Destination

from .._net.network import Network
from .._net.waiters import Wait
from .._records.errors import RunStopped
from .._records.recorder import CallRecorder
from .._waiting import Pause, async_pause, async_wait
from .caller import Caller, ClientDisconnected


async def run_validated_call(
    call: Call, destination: Destination, caller: Caller, network: Network, recorder: CallRecorder
) -> None:
    """Raises `RunStopped`, before anything is sent, if the ledger refuses the call."""
    refusal: RunStopped | None = None
    waiter = caller.waiter
    work = network.perform(call.run(), partial(recorder.perform, clock=waiter.clock))
    try:
        async with anyio.create_task_group() as group:
            group.start_soon(_cancel_on_disconnect, caller, group.cancel_scope)
            try:
                with closing(work), suppress(ClientDisconnected):
                    for item in work:
                        if isinstance(item, Wait):
                            await waiter.wait(item)
                        elif isinstance(item, Pause):
                            await async_pause(item)
                        elif item:
                            is_body = len(item) == 1 and type(item[0]) is bytes
                            await caller.write(
                                item if is_body else render_output(item, destination)
                            )
                        else:
                            await anyio.lowlevel.checkpoint()
            except RunStopped as error:  # which the task group would wrap in an exception group
                refusal = error
            group.cancel_scope.cancel()
    finally:
        if not recorder.has_ended:
            await async_wait(recorder.perform(call.cancel()))
    if refusal:
        raise refusal


async def _cancel_on_disconnect(caller: Caller, scope: anyio.CancelScope) -> None:
    await caller.watch()
    scope.cancel()
