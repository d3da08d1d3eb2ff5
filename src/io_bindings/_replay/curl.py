"""What `curl -v` writes, when its info lines and the body go to one file.

curl buffers the body and not the info lines, so one may appear in the middle of an event.
"""

import re
from dataclasses import replace

from sse_machine._stored.exchange import Exchange, SavedRequest

from .http import read_http

_SNIFF_BYTES = 64 * 1024
_SIGNATURE = re.compile(rb"(?:^|\r)(?:< HTTP/[0-9.]+ [0-9]{3}| *% Total +% Received)", re.MULTILINE)
# The progress meter's title and first update. Its width depends on curl's release.
_METER_START = re.compile(
    rb"(?s)(?:  )?% Total +% Received.{0,200}?Speed\s+?(  0 [ 0-9:-]{60,90}0)"
)
_LINE_END = re.compile(rb"[ \t]*(?:\r?\n|\r)|")
_COLOUR = re.compile(rb"\x1b\[[0-9;]{1,20}m")
_DATA_LINE = re.compile(rb"[{}] \[[0-9]+ bytes data\][ \t]*(?:\r?\n|\r)")
# A model's text is followed by a quote before its line ends, so none of these can match in it.
# An info line has no control character either, as a binary frame has after its checksum.
_ERROR = re.compile(rb'curl: \([0-9]+\) [^"\r\n]{0,300}(?:\r?\n|\r|\Z)')
_INFO_LINE = re.compile(rb'\* [^"*\0-\x08\n-\x1f]*(?:\r?\n|\r|\Z)')
_REQUEST = re.compile(rb'> ([A-Z]+) ([^\s"]{1,8192}) HTTP/[0-9.]+\s')
_STATUS = re.compile(rb'< HTTP/[0-9.]{1,3} ([0-9]{3})[^"*\r\n]{0,200}(?=[\r\n])')
_HEAD_END = re.compile(rb"[\r\n]<[ \t]*(?:\r{0,2}\n|\r|\Z)")
# With `-s`, only an info line shows that the transfer failed.
_FAILED = re.compile(
    rb"transfer closed with|not closed cleanly|was reset|Recv failure|SSL_read|timed out|missing"
)


def is_curl_output(data: bytes) -> bool:
    return _SIGNATURE.search(data, 0, _SNIFF_BYTES) is not None


def read_curl_output(data: bytes) -> Exchange:
    """Remove curl's own output, and parse what `curl -i` would have written."""
    text = _DATA_LINE.sub(b"", _remove_meter(_COLOUR.sub(b"", data)))
    text, error_count = _ERROR.subn(b"", text)
    statuses, requests = [*_STATUS.finditer(text)], _REQUEST.findall(text)
    if not statuses:
        return read_http(text, is_truncated=error_count > 0)
    tunnels = sum(method == b"CONNECT" for method, _ in requests)
    if sum(status[1].startswith(b"2") for status in statuses) > tunnels + 1:
        raise ValueError("the file holds several responses; save each in a file of its own")
    start = statuses[-1].start()
    if (end := _HEAD_END.search(text, start)) is None:
        raise ValueError("the file ends inside the HTTP headers")
    lines = [line[2:] for line in text[start : end.start()].splitlines() if line.startswith(b"< ")]
    if any(status[1].startswith(b"3") for status in statuses[:-1]):
        lines.insert(0, b"HTTP/1.1 307\r\n")  # no contract holds after a redirect
    rest = text[end.end() :]
    is_truncated = error_count > 0 or any(
        _FAILED.search(line[0]) for line in _INFO_LINE.finditer(rest)
    )
    exchange = read_http(
        b"\r\n".join([*lines, b"", _INFO_LINE.sub(b"", rest)]), is_truncated=is_truncated
    )
    if not requests:
        return exchange
    method, target = (part.decode("latin-1") for part in requests[-1])
    return replace(exchange, request=SavedRequest(method, target, None))


def _remove_meter(data: bytes) -> bytes:
    """Only the last update ends in a newline, and the body may continue with a digit."""
    if (first := _METER_START.search(data, 0, _SNIFF_BYTES)) is None:
        return data
    update = rb"(?:\r\n?|\n)[ 0-9]{2}[0-9] [ 0-9.:dhmkMGTP-]{%d}" % (len(first[1]) - 4)
    *earlier, last = re.split(update, data[first.end() :])
    return b"".join([data[: first.start()], *earlier, _LINE_END.sub(b"", last, count=1)])
