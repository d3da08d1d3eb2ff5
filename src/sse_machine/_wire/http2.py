"""An HTTP/2 client connection, on h2.

h2 decides how a response begins and ends, and is given one checked frame at a time. Once it has
accepted the first DATA frame of a response, the plain ones that follow go straight to the machine.
The events and the verdict are the same as if h2 had read every frame, however the reads were split.
"""

import h2.config
import h2.connection
import h2.events
import h2.exceptions
from h2.settings import SettingCodes, Settings

from .._http.head import ResponseHead
from .._http.outgoing import Outgoing
from .._types.enums import Cause
from .._validator.verdict import Event
from .connection import Connection, Receiver
from .frames import (
    CONTINUATION,
    DATA,
    END_HEADERS,
    END_STREAM,
    FLAGS_OFFSET,
    GOAWAY,
    HEADER_SIZE,
    HEADERS,
    MAX_PAYLOAD_BYTES,
    PADDED,
    PING,
    PUSH_PROMISE,
    SETTINGS,
    STREAM_OFFSET,
    TYPE_OFFSET,
    build_window_update,
    extract_data_frames,
    read_stream_id,
)

_DEFAULT_WINDOW = 65_535
_WINDOW_BYTES = 4 * 1024 * 1024  # so that a large event does not wait a round trip for every 64 KiB
_ACKNOWLEDGE_THRESHOLD = 64 * 1024
# h2 withholds up to half of the window before it returns any, so this must stay well below half.
_FAST_PATH_ACKNOWLEDGE_THRESHOLD = _WINDOW_BYTES // 4
_MAX_BODILESS_FRAMES = 10_000  # consecutive frames without body, or unsent acknowledgements
_MAX_REQUESTS = 1000  # h2 remembers closed streams, so a connection is not kept forever


class Http2Connection(Connection):
    """A pure HTTP/2 client connection that drives one `StreamMachine` at a time."""

    def __init__(self) -> None:
        super().__init__()
        self._h2 = h2.connection.H2Connection(h2.config.H2Configuration(header_encoding=None))
        # Push stays on unless it is off before the connection is initiated.
        settings = {SettingCodes.ENABLE_PUSH: 0, SettingCodes.INITIAL_WINDOW_SIZE: _WINDOW_BYTES}
        self._h2.local_settings = Settings(client=True, initial_values=settings)
        self._h2.initiate_connection()
        self._h2.increment_flow_control_window(_WINDOW_BYTES - _DEFAULT_WINDOW)
        self._partial_frame = b""
        self._stream = 0
        self._upload = memoryview(b"")
        self._is_draining = False
        self._in_header_block = False
        self._remaining_header_bytes = 0
        self._has_content_length = False
        self._uses_fast_path = False
        self._unacknowledged = 0  # bytes of DATA that h2 has read
        self._fast_path_bytes = 0  # bytes of DATA that bypassed h2, and are not yet acknowledged
        self._bodiless_frames = 0
        self._pending_acks = 0

    @property
    def reusable(self) -> bool:
        is_closed = (
            self._has_failed
            or self._is_draining
            or not self._h2.remote_settings.max_concurrent_streams
        )
        return self._receiver is None and not is_closed

    def data_to_send(self) -> bytes:
        # Tried every time: SETTINGS can open the window with no WindowUpdated, or make it negative.
        while self._upload and self._receiver:
            window = self._h2.local_flow_control_window(self._stream)
            size = min(window, self._h2.max_outbound_frame_size)
            if size <= 0:
                break
            chunk, self._upload = self._upload[:size], self._upload[size:]
            self._h2.send_data(self._stream, bytes(chunk), end_stream=not self._upload)
            self._bodiless_frames -= 2  # the peer may acknowledge each with two window updates
        self._pending_acks, self.may_have_data_to_send = 0, False
        return self._h2.data_to_send() + self._acknowledge_fast_path()

    def feed(self, wire_bytes: bytes) -> list[Event]:
        wire, start = self._partial_frame + wire_bytes, 0
        while len(wire) - start >= HEADER_SIZE and not self._has_failed:
            if self._uses_fast_path and (run := extract_data_frames(wire, start, self._stream)):
                self._body += run
                size = sum(map(len, run))
                self._fast_path_bytes += size
                if self._fast_path_bytes >= _FAST_PATH_ACKNOWLEDGE_THRESHOLD:
                    self.may_have_data_to_send = True
                self._bodiless_frames = 0
                start += size + HEADER_SIZE * len(run)
                continue
            length = int.from_bytes(wire[start : start + 3], "big")
            end = start + HEADER_SIZE + length
            if length > MAX_PAYLOAD_BYTES:
                # h2 would first buffer all of it, and `HTTP/1.1` parses as a length of 4 MiB.
                self._fail_connection()
            elif end <= len(wire):
                # One at a time: a bad frame makes h2 drop the events of the frames before it.
                self._receive(wire[start:end])
                start = end
            else:
                break
        self._partial_frame = b"" if self._has_failed else wire[start:]
        return self._take_events()

    def end(self) -> list[Event]:
        self._fail_connection()
        return self._take_events()

    def _send(self, request: Outgoing, header_bytes: int) -> None:
        self._stream = self._h2.get_next_available_stream_id()
        self._is_draining = self._request_count >= _MAX_REQUESTS
        self._remaining_header_bytes = self._h2.decoder.max_header_list_size = header_bytes
        self._bodiless_frames = 0
        self._upload = memoryview(request.content)
        origin = request.url.origin
        headers: list[tuple[str | bytes, str | bytes]] = [
            (":method", request.method),
            (":scheme", origin.scheme),
            (":authority", origin.authority),
            (":path", request.target),
            # A header that the proxy forwards may hold any byte. h2 would send text as UTF-8.
            *[(name, value.encode("latin-1")) for name, value in request.headers],
            *request.length_header,
        ]
        self._h2.send_headers(self._stream, headers, end_stream=not request.content)

    def _drop_upload(self) -> None:
        self._is_draining |= bool(self._upload)
        self._upload = memoryview(b"")  # even an empty slice keeps the whole body alive

    def _acknowledge_fast_path(self) -> bytes:
        """h2 sees neither the fast path's bytes nor their credit, so its own windows stay
        consistent."""
        if self._fast_path_bytes < _FAST_PATH_ACKNOWLEDGE_THRESHOLD or self._receiver is None:
            return b""
        size, self._fast_path_bytes = self._fast_path_bytes, 0
        return build_window_update(0, size) + build_window_update(self._stream, size)

    def _receive(self, frame: bytes) -> None:
        # Any frame may change how h2 treats the next, so the fast path stops until h2 has accepted
        # DATA again.
        self._uses_fast_path, self.may_have_data_to_send = False, True
        if (
            frame[TYPE_OFFSET] != DATA or len(frame) == HEADER_SIZE
        ) and not self._should_forward_to_h2(frame):
            return
        try:
            events = self._h2.receive_data(frame)
        except h2.exceptions.InvalidBodyLengthError:
            self._receive_with_wrong_length(frame)
        except h2.exceptions.DenialOfServiceError:
            self._fail_connection(Cause.HEADER_BYTES)
        except Exception:  # on malformed frames, h2 also raises KeyError, ValueError and others
            self._fail_connection()
        else:
            for event in events:
                if self._receiver:
                    self._handle_event(event, self._receiver)

    def _should_forward_to_h2(self, frame: bytes) -> bool:
        """Whether h2 should see a frame that carries no body."""
        kind, was_in_header_block = frame[TYPE_OFFSET], self._in_header_block
        self._pending_acks += kind in (PING, SETTINGS)
        if kind in (HEADERS, PUSH_PROMISE, CONTINUATION):
            self._in_header_block = not frame[FLAGS_OFFSET] & END_HEADERS
            self._remaining_header_bytes -= len(frame)
            if read_stream_id(frame, STREAM_OFFSET) != self._stream:
                self._fail_connection()  # h2 lets a server open streams of its own
        self._count_bodiless_frame()
        if self._remaining_header_bytes < 0:
            self._fail_connection(Cause.HEADER_BYTES)
        if self._has_failed or was_in_header_block:
            return not self._has_failed
        if kind == GOAWAY and len(frame) >= HEADER_SIZE + 8:
            # After any GOAWAY h2 rejects all frames, even of the streams that it lets finish.
            self._is_draining = True
            if read_stream_id(frame, HEADER_SIZE) < self._stream:
                self._fail_connection()
            return False
        return kind <= CONTINUATION  # h2 raises KeyError on legal extensions such as ORIGIN

    def _count_bodiless_frame(self) -> None:
        self._bodiless_frames += 1
        if max(self._bodiless_frames, self._pending_acks) > _MAX_BODILESS_FRAMES:
            self._fail_connection(Cause.FLOOD)

    def _receive_with_wrong_length(self, frame: bytes) -> None:
        """h2 drops the frame that contradicts content-length. The machine does its own count."""
        if frame[TYPE_OFFSET] == DATA:
            payload = frame[HEADER_SIZE:]
            padded = frame[FLAGS_OFFSET] & PADDED
            self._body.append(payload[1 : len(payload) - payload[0]] if padded else payload)
        if frame[FLAGS_OFFSET] & END_STREAM and self._receiver:
            self._end_response(self._receiver)
        self._fail_connection()

    def _handle_event(self, event: h2.events.Event, receiver: Receiver) -> None:
        if type(event) is h2.events.DataReceived:
            self._unacknowledged += event.flow_controlled_length  # padding counts too
            if self._unacknowledged >= _ACKNOWLEDGE_THRESHOLD:
                self._h2.acknowledge_received_data(self._unacknowledged, self._stream)
                self._unacknowledged = 0
            if event.data:
                self._body.append(event.data)
                self._bodiless_frames = 0
                # h2 checks a declared length against the frames that it sees, so it must see all.
                self._uses_fast_path = not self._has_content_length and event.stream_ended is None
            elif event.flow_controlled_length:
                self._count_bodiless_frame()
        elif isinstance(event, h2.events.ResponseReceived):
            headers = [(name, value) for name, value in event.headers if name != b":status"]
            status = dict(event.headers)[b":status"]
            self._has_content_length = b"content-length" in dict(headers)
            if len(status) == 3 and status.isdigit():  # h2 accepts any status
                self._events += receiver.begin(ResponseHead(int(status), "2", headers))
            else:
                self._fail_connection()
        elif isinstance(event, h2.events.StreamEnded):
            self._is_draining |= bool(self._upload)  # an early response leaves the upload open
            self._end_response(receiver)
        elif isinstance(event, h2.events.StreamReset):
            # Even with NO_ERROR: before END_STREAM, a reset is a truncation.
            self._fail_connection()
