"""The methods of a machine and of its connection, called in any order."""

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from sse_machine import (
    Failure,
    Http1Connection,
    Http2Connection,
    ResponseHead,
    StreamMachine,
    Verdict,
)
from tests import frames
from tests.support import CONTRACT, DONE, FINISH, REQUEST, USAGE, call, fragment, text

BODIES = [call(), fragment("x"), text("a"), FINISH, USAGE, DONE, b"", b"data: {", b":\n"]
TERMINAL = ("released", "completed", "unconfirmed", "rejected", "cancelled")
WIRE = {
    Http1Connection: [
        b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n",
        b"HTTP/1.1 500 No\r\ncontent-length: 0\r\n\r\n",
        *(b"%x\r\n%b\r\n" % (len(body), body) for body in BODIES),
    ],
    Http2Connection: [
        *(frames.OK, frames.END, frames.RESET, frames.goaway(1), frames.A_PING, b"\0"),
        *map(frames.body, BODIES),
    ],
}


class VerdictInvariants(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.reset_machine()

    def reset_machine(self):
        self.machine, self.events = StreamMachine(REQUEST, contracts=[CONTRACT]), []

    @rule()
    def cancel(self):
        self.events += self.machine.cancel()

    @rule(failure=st.sampled_from([Failure.READ_ERROR, Failure.TIMEOUT, Failure.CONNECT_ERROR]))
    def fail(self, failure):
        self.events += self.machine.fail(failure)

    @invariant()
    def check_single_final_verdict(self):
        verdict = self.machine.verdict
        assert [each for each in self.events if isinstance(each, Verdict)] == [verdict] * bool(
            verdict
        )
        assert (self.machine.state in TERMINAL) == bool(verdict)
        if verdict:
            assert self.events[-1] is verdict and self.machine.state == verdict.state
            assert all(each.arguments == {"path": "/a"} for each in verdict.tool_calls)


class Machine(VerdictInvariants):
    @rule(status=st.sampled_from([200, 429]), version=st.sampled_from(["1.1", "2"]))
    def begin(self, status, version):
        is_late = self.machine.state in ("streaming", "finish_seen")
        try:
            self.events += self.machine.begin(ResponseHead(status, version, {}))
        except RuntimeError:
            assert is_late
        else:
            assert not is_late

    @rule(bodies=st.lists(st.sampled_from(BODIES), max_size=3))
    def feed(self, bodies):
        self.events += self.machine.feed(b"".join(bodies))

    @rule()
    def end(self):
        self.events += self.machine.end()

    @rule()
    def restart(self):
        self.reset_machine()


class Connection(VerdictInvariants):
    @initialize(kind=st.sampled_from(list(WIRE)), starts=st.booleans())
    def connect(self, kind, starts):
        self.connection = kind()
        if starts:
            self.start()

    @rule()
    def start(self):
        if self.connection.reusable:
            self.reset_machine()
            self.connection.start(self.machine)

    @rule(data=st.data())
    def feed(self, data):
        reads = data.draw(st.lists(st.sampled_from(WIRE[type(self.connection)]), max_size=4))
        self.events += self.connection.feed(b"".join(reads))

    @rule()
    def send(self):
        assert isinstance(self.connection.data_to_send(), bytes)

    @rule()
    def end(self):
        self.events += self.connection.end()
        assert not self.connection.reusable


TestMachine, TestConnection = Machine.TestCase, Connection.TestCase
