"""Performs the commands of a guarded call on a virtual clock, and notes what the SDK would get."""

import json

from sse_machine import ResponseHead
from sse_machine._call.commands import READ, Abandon, NumberAttempt, Send, Sleep, StoreVerdict
from sse_machine._call.correction import Sent
from sse_machine._call.run import Call
from sse_machine._call.sources import LibrarySource
from sse_machine._downstream.attempt import NewBody
from sse_machine._downstream.client_traits import ClientTraits
from sse_machine._downstream.downstream import Downstream, Mode
from sse_machine._downstream.live_events import LiveEvents
from sse_machine._downstream.output import Delay, WriteError, WriteHeaders
from sse_machine._types.spec import CallSpec
from tests.sse_machine.transport.virtual import split_options
from tests.support import BASE_URL, BODY, DONE, FINISH, call, text

OK, BUSY = ResponseHead(200, "1.1", {}), ResponseHead(503, "1.1", {})
TEXT, CALL = text("Hi"), call()
COMPLETE, TRUNCATED = [OK, CALL + FINISH + DONE], [OK, CALL]
START_TIME = 100
_COMMAND_NAMES = {
    NumberAttempt: "number",
    StoreVerdict: "store",
    Abandon: "abandon",
    Sleep: "sleep",
    Send: "send",
    WriteHeaders: "headers",
    WriteError: "error",
    Delay: "delay",
    bytes: "bytes",
}


class GuardDriver:
    """An attempt lists what the library returns: a head or a failure, and then each read. A number
    among them is so many seconds of waiting. The SDK takes `sdk_seconds` over each chunk."""

    def __init__(
        self,
        *attempts,
        spec=(),
        keep_alives=False,
        sdk_seconds=0,
        mode=Mode.GUARD,
        traits=None,
        body=BODY,
        open_capture=None,
        **options,
    ):
        self.now, self._sdk_seconds = START_TIME, sdk_seconds
        self.steps, self.content = [], json.dumps(body).encode()
        self.delivered_at = {}  # each chunk, by the seconds since the beginning
        self.headers = ()
        self._attempts = iter(attempts)
        spec = CallSpec(**{"dialect": "chat", "base_url": BASE_URL, **dict(spec)})
        options, runtime = split_options(clock=lambda: self.now, **options)
        traits = traits or ClientTraits(is_sdk=True, accepts_placeholders=keep_alives)
        self.events = []
        live_events = LiveEvents(self.events.append, may_void_text=True)
        self.downstream = Downstream(
            mode, spec, options, runtime.clock, traits=traits, live_events=live_events
        )
        source = LibrarySource(lambda: Sent(self.headers, "", self.content), runtime.clock)
        self.call = Call(spec, source, self.downstream, options, runtime, open_capture)

    def run(self, *, numbers=99, store=lambda verdict: verdict, cancel_at=lambda step: False):
        """The ledger allocates `numbers` numbers, and `store` is its reply to a verdict."""
        commands, result = self.call.run(), None
        for _ in range(1000):
            try:
                command, result = commands.send(result), None
            except StopIteration:
                return self
            for step in command if type(command) is list else [command]:
                self.steps.append(step)
                if cancel_at(step):
                    self.steps.append(self.call.cancel(keeps_failure=True))
                if isinstance(step, NumberAttempt):
                    result = len(self.filter_by_type(NumberAttempt)) <= numbers
                elif isinstance(step, StoreVerdict):
                    result = store(step.verdict)
                else:
                    result = self._perform(step)
        raise AssertionError("the call does not end")

    def _perform(self, step):
        if isinstance(step, Send):
            self._script = iter(next(self._attempts))
            self.content = step.change.content if type(step.change) is NewBody else self.content
        if isinstance(step, Send) or step is READ:
            while type(given := next(self._script, None)) in (int, float):
                self.now += given
            return given
        if isinstance(step, Sleep):
            self.now += step.seconds
        elif isinstance(step, bytes):
            self.delivered_at[round(self.now - START_TIME, 6)] = step
            self.now += self._sdk_seconds
        return None

    def filter_by_type(self, kind):
        return [step for step in self.steps if isinstance(step, kind)]

    @property
    def story(self):
        """The names of the commands, without the reads."""
        steps = [step for step in self.steps if step is not READ]
        return " ".join(_COMMAND_NAMES.get(type(step)) or step.name.lower() for step in steps)

    @property
    def delivered(self):
        return b"".join(self.filter_by_type(bytes))

    @property
    def outcome(self):
        verdict = self.call.verdict
        return verdict.failure or verdict.state, verdict.cause
