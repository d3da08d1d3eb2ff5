"""Splits one attempt's body into the bytes that may be forwarded at once, and those that its
verdict releases. It knows nothing of what the client has received."""

from codecs import BOM_UTF8
from collections.abc import Iterator

from .._dialects import find_dialect
from .._dialects.bound_thinking import remove_bound_thinking
from .._dialects.encoder import encode, parse
from .._http.head import ResponseHead, declared_length, encodings, is_success, media_type
from .._response.machine import StreamMachine
from .._response.sniffer import ResponseSniffer
from .._types.enums import Failure
from .._types.options import CallOptions, HoldOption
from .._types.spec import CallSpec
from .._validator.choices import merge_choice_verdicts
from .._validator.decision import is_forwarded_unchanged
from .._validator.verdict import Event, Verdict, drop_bound_thinking
from .buffer import EventBuffer
from .client_traits import ClientTraits
from .errors import OK
from .joining import JoinStage


class ResponseFilter:
    def __init__(
        self,
        machine: StreamMachine,
        spec: CallSpec,
        options: CallOptions,
        hold: HoldOption,
        traits: ClientTraits,
        *,
        is_request_changed: bool = False,
        join_stage: JoinStage | None = None,
        buffers_finish: bool = False,
    ) -> None:
        self.machine, self._spec, self._options = machine, spec, options
        self._dialect = find_dialect(spec.dialect)
        self.encoder = self._dialect.encoder(machine.parser)
        self.encoder.client_drops_incomplete |= traits.drops_incomplete_blocks
        self.buffer = EventBuffer(machine, self.encoder, hold, traits.is_sdk, buffers_finish)
        machine.listen(self.buffer)
        self._sniffer: ResponseSniffer | None = None
        self.join_stage, self._is_request_changed = join_stage, is_request_changed
        self._merged_verdict: Verdict | None = None  # of a document with several choices

    @property
    def verdict(self) -> Verdict | None:
        verdict = self._merged_verdict or self.machine.verdict
        return drop_bound_thinking(verdict) if verdict and self._is_request_changed else verdict

    @property
    def may_be_non_model(self) -> bool:
        """Whether the endpoint may be an application's own, and no model event has come yet."""
        return self._sniffer is not None and not self._sniffer.is_model

    @property
    def is_non_model(self) -> bool:
        sniffer = self._sniffer
        return sniffer is not None and sniffer.has_non_model_output and not sniffer.is_model

    @property
    def is_document_unchanged(self) -> bool:
        """Whether a non-streaming response is released as the very bytes that came."""
        head, fields = self.machine.head, self.machine.parsed.fields_without_calls
        return not (fields or self._is_request_changed or (head and encodings(head)))

    def begin(self, head: ResponseHead, is_known_model: bool = False) -> None:
        spec, dialect = self._spec, self._dialect
        if (
            spec.may_be_non_model
            and not is_known_model
            and is_success(head)
            and dialect.get_framing(media_type(head)) is dialect.framings[0]
        ):
            # An application that only accepts a message may have an empty body. A model never has.
            is_model_request = spec.model and dialect.requests.has_common_paths
            may_be_empty = head.status != OK or (
                declared_length(head) == 0 and not is_model_request
            )
            self._sniffer = ResponseSniffer(self._options.limits, may_be_empty)
            self.machine.set_sniffer(self._sniffer)
        self.machine.begin(head)

    def take_output(self) -> bytes:
        """Return the bytes that may be forwarded, after the machine was fed. This is hot."""
        buffer = self.buffer
        if self.join_stage:
            self.join_stage.match_anchor(buffer)
        output = b""
        if buffer.output:
            output = b"".join(buffer.output)
            buffer.output.clear()
            if self.join_stage and output:
                output = self.join_stage.join(output)
                buffer.has_new_events |= not output  # the joiner has kept them back
        return self._sniffer.take_forwarded() + output if self._sniffer else output

    def build_keep_alive(self) -> bytes:
        return self._join(self.buffer.build_keep_alive())

    def end(self, is_proven: bool = True) -> list[Event]:
        """`is_proven` is false for a saved body, whose file does not show how it ended."""
        machine = self.machine
        if machine.verdict:
            return []
        self.buffer.stop_forwarding()  # an event that was left open now waits for the verdict
        events = machine.end() if is_proven else machine.end_of_file()
        document, snapshot = machine.document, machine.snapshot
        if document and snapshot and snapshot.parsed.multiple_choices and not snapshot.failure:
            choices = [*map(self._validate_choice, self.encoder.split_choices(bytes(document)))]
            verdict = self.verdict
            assert verdict
            self._merged_verdict = merge_choice_verdicts(verdict, choices, self._spec.many_choices)
        return events

    def is_blocked(self, verdict: Verdict) -> bool:
        """Whether the client gets a rejection in place of the rest of the response."""
        if verdict.failure in (None, Failure.CANCELLED):
            return not verdict.ok
        snapshot = self.machine.snapshot
        return snapshot is None or not is_forwarded_unchanged(snapshot)

    def release(self, verdict: Verdict) -> Iterator[bytes]:
        """Yield the rest of a response that is not blocked."""
        if self._sniffer and (rest := self._sniffer.take_forwarded()):
            yield rest
        if (document := self.machine.document) is None:
            yield from map(self._join, self.buffer.release(verdict.tool_calls))
        elif fields := self.machine.parsed.fields_without_calls:
            yield encode(parse(bytes(document).removeprefix(BOM_UTF8)) | fields)
        elif self._is_request_changed:
            yield encode(remove_bound_thinking(parse(bytes(document).removeprefix(BOM_UTF8))))
        else:
            yield bytes(document)

    def _join(self, data: bytes) -> bytes:
        return self.join_stage.join(data) if self.join_stage and data else data

    def _validate_choice(self, document: bytes) -> Verdict:
        options = self._options
        machine = StreamMachine(self._spec, policy=options.policy, limits=options.limits)
        machine.feed(document)
        machine.end()
        assert machine.verdict
        return machine.verdict
