"""The public `Relay`: a `Downstream` for one response, whose output is plain bytes."""

from collections.abc import Iterable
from itertools import chain
from math import inf

from .._classifier.requests import CANNOT_VALIDATE, RequestKind, classify_post
from .._http.head import ResponseHead
from .._response.machine import StreamMachine
from .._types.enums import Cause, Failure
from .._types.limits import DEFAULT_LIMITS, DEFAULT_POLICY, Limits, Policy
from .._types.options import CallOptions, HoldOption
from .._types.spec import CallSpec
from .._validator.contract import RouteContract
from .._validator.verdict import Verdict
from .attempt import Attempt
from .downstream import Downstream, Mode
from .output import Output, WriteError


class _CallerClock:
    """The time that the caller gave last. Without one, no keep-alive is ever due."""

    now = -inf

    def get_time(self) -> float:
        return self.now


class Relay:
    """Validates one response on its way to someone else. Make one with `Relay.for_request`.

    Tell it what happens, as you would a `StreamMachine`. Each method returns the bytes that may be
    forwarded now, decompressed, and `b""` once there is a verdict. A rejected stream ends with the
    dialect's error event, and nothing of a rejected non-streaming response is forwarded. An error
    status is forwarded unchanged, and a redirect is rejected.
    """

    def __init__(
        self, spec: CallSpec, contracts: Iterable[RouteContract], options: CallOptions
    ) -> None:
        contracts = tuple(contracts)
        self._is_streamed, self._is_finished = spec.streamed, False
        self._clock = _CallerClock()
        self._downstream = Downstream(Mode.RELAY, spec, options, self._clock.get_time, contracts)
        machine = StreamMachine(
            spec, contracts=contracts, policy=options.policy, limits=options.limits
        )
        self._downstream.begin_attempt(machine, Attempt(), may_retry=False)

    @staticmethod
    def for_request(
        url: str,
        content: bytes,
        contracts: Iterable[RouteContract] = (),
        policy: Policy = DEFAULT_POLICY,
        limits: Limits = DEFAULT_LIMITS,
        hold: HoldOption = "tools",
        *,
        content_encoding: str = "",
    ) -> Relay | None:
        """Return the relay for a POST of `content` to `url`, or `None` if that cannot bring tool
        calls. Raises `ValueError` if it can, and its response cannot be validated."""
        options = CallOptions(policy=policy, limits=limits, hold=hold)
        kind = classify_post(url, content, content_encoding)
        if isinstance(kind, RequestKind):
            if kind.is_unvalidated:
                raise ValueError(f"this request cannot be relayed: {CANNOT_VALIDATE}")
            return None
        return Relay(kind, contracts, options)

    @property
    def verdict(self) -> Verdict | None:
        return self._downstream.verdict

    def begin(self, head: ResponseHead) -> bytes:
        """Give the response's head: once, and before any of its body."""
        return b"" if self._is_finished else self._to_bytes(self._downstream.begin(head))

    def feed(self, data: bytes, now: float | None = None) -> bytes:
        """Give the next bytes of the body, still encoded. With `now`, the seconds on any monotonic
        clock, keep-alive events are forwarded while calls are buffered."""
        self._clock.now = -inf if now is None else now
        output = self._downstream.feed(data)
        if not self._downstream.machine.verdict:  # nearly every read gives one chunk or none
            if not output:
                return b""
            if len(output) == 1 and type(chunk := output[0]) is bytes:
                return chunk
        return self._to_bytes(output)

    def end(self) -> bytes:
        """Say that the body ended where its framing said it would."""
        return self._to_bytes(self._downstream.end())

    def fail(self, failure: Failure, cause: Cause | None = None) -> bytes:
        """Say that connecting or reading failed, or timed out."""
        return self._to_bytes(self._downstream.fail(failure, cause))

    def cancel(self) -> bytes:
        """Say that the client has cancelled the call."""
        self._downstream.machine.cancel()
        return self._to_bytes([])

    def error_response(self) -> tuple[int, str, bytes] | None:
        """Return the status, content type and body that replace a rejected response, for a gateway
        that has sent no head yet. `None` if the response is not rejected."""
        error = self._downstream.error
        return (error.notice.status, "application/json", error.body) if error else None

    def _to_bytes(self, output: list[Output]) -> bytes:
        downstream = self._downstream
        if downstream.machine.verdict and not self._is_finished:
            self._is_finished, verdict = True, downstream.verdict
            assert verdict
            output += chain.from_iterable(downstream.finish(verdict))
            # The gateway may have sent its own head, so a stream always gets the error event.
            if self._is_streamed and output and type(error := output[-1]) is WriteError:
                return downstream.encode_error_events(error.notice)
        return b"".join([each for each in output if type(each) is bytes])
