"""The bodies that a dialect's script writes for one reply, with each quirk and each fault."""

from sse_machine.testing._scripts import find_script
from sse_machine.testing._scripts.script import Reply, ReplyCall
from sse_machine.testing._writing import BodyWriter

CALLS = (
    ReplyCall("c1", "rm", ('{"a b": ["\U0001f600 and more", 1, true, null, []], "c": {"d": ""}}',)),
    ReplyCall("c2", "rm", ('{"a": {}}',)),
    ReplyCall("c3", "now", ("{}",)),
)
REPLY = Reply(("H", "m"), ("On ", "it."), CALLS, input_tokens=12, output_tokens=5)


def build_events(dialect, reply=REPLY):
    return [event for part in find_script(dialect).stream(reply) for event in part]


def encode_body(dialect, events):
    return b"".join(map(BodyWriter(dialect).event, events))


def build_valid_bodies(dialect):
    quirks = (list, *find_script(dialect).quirks)
    return [encode_body(dialect, quirk(build_events(dialect))) for quirk in quirks]


def build_malformed_bodies(dialect):
    return [encode_body(dialect, fault(REPLY)) for fault in find_script(dialect).faults]
