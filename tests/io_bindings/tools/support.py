"""Makes verdicts and one-parameter tools for the toolbox's tests."""

from io_bindings import Toolbox
from sse_machine import StreamMachine
from sse_machine.testing import Answer


def build_verdict(*calls, dialect="chat"):
    machine = StreamMachine(dialect=dialect)
    machine.feed(Answer(tool_calls=calls, piece_size=999).stream(dialect))
    machine.end()
    return machine.verdict


def get_contents(messages):
    return [message["content"] for message in messages]


class ToolHarness:
    """A toolbox whose one tool has the parameter `x`, with a hint or with a given schema."""

    def __init__(self, hint=None, *, schema=None, **options):
        self.received = []

        def tool(x):
            self.received.append(x)

        tool.__annotations__ = {} if hint is None else {"x": hint}
        self.toolbox = Toolbox()
        given = schema and {"type": "object", "properties": {"x": schema}}
        self.toolbox.add(tool, **{"parameters": given} | options)
        self.schema = self.toolbox.declarations()[0]["function"]["parameters"]

    def run_accepted(self, sent):
        """Run a valid call, and return the value that the function received."""
        assert get_contents(self.toolbox.run(build_verdict(("tool", {"x": sent})))) == ["null"]
        return self.received.pop()

    def run_rejected(self, sent):
        """Run an invalid call, and return the error text for the model."""
        [text] = get_contents(self.toolbox.run(build_verdict(("tool", {"x": sent}))))
        assert text.startswith("Error: ") and not self.received
        return text
