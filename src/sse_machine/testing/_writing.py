"""Turns a dialect's scripted events into bytes, in the framing that its platform uses.

This is the only place in the kit that joins a script to a framing.
"""

from .._dialects import find_dialect
from ._scripts import find_script
from ._scripts.script import Reply, ScriptedEvent, Written, dump


class BodyWriter:
    def __init__(self, dialect: str, platform: str | None = None) -> None:
        found = find_dialect(dialect)
        if platform is not None and platform not in found.requests.platforms:
            raise ValueError(f"the dialect {dialect} has no platform {platform!r}")
        self.script = find_script(dialect)
        self.stream_type = found.requests.route("scripted", platform, True).stream_type
        self.framing = found.get_framing(self.stream_type)

    def event(self, event: ScriptedEvent) -> bytes:
        return self.framing.encode([self.script.to_frame(event)])

    def events(self, written: Written) -> list[bytes]:
        return [self.event(event) for event in written.events()]

    def error_event(self) -> bytes:
        return self.event(self.script.error_event)

    def document(self, reply: Reply) -> bytes:
        return dump(self.script.document(reply))

    def error_document(self) -> bytes:
        return dump(self.script.error_document())
