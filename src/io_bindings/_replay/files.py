"""Detects the format of a file for `replay`, by its content and never by its name."""

import codecs
import re
from collections.abc import Iterator

from sse_machine._stored.exchange import Exchange

from .curl import is_curl_output, read_curl_output
from .flows import is_flow_file, read_flows
from .har import read_har
from .http import read_http
lazy from .cassette import read_cassette  # PyYAML is slow to import

_SNIFF_BYTES = 64 * 1024
_JSON_TRAFFIC = re.compile(rb'\s*\{[^{\[]*?"(log|interactions|http_interactions)"\s*:\s*[{\[]')
_CASSETTE = re.compile(
    rb"(?:^|\r)(?:(?:ws_|grpc_|http_)?interactions:|(?P<toml>\[\[interactions]]|interactions =))",
    re.MULTILINE,
)
# PHP-VCR and ExVCR write a bare list of interactions.
_INTERACTION_LIST = re.compile(rb'\s*(?:(?:---\s+)?-\s+request:|\[\s*\{\s*"request"\s*:)')


def read_traffic(data: bytes) -> Iterator[Exchange] | None:
    """The exchanges of a HAR file, a cassette or a mitmproxy file, or `None` for any other form.

    Iterating raises `ValueError` if the file is malformed.
    """
    prefix = data[:_SNIFF_BYTES].removeprefix(codecs.BOM_UTF8)
    if is_flow_file(prefix):
        return read_flows(data.removeprefix(codecs.BOM_UTF8))
    found = _JSON_TRAFFIC.match(prefix)
    if found and found[1] == b"log":
        return read_har(data)
    if found or _INTERACTION_LIST.match(prefix):
        return read_cassette(data, "json" if prefix.lstrip()[:1] in b"{[" else "yaml")
    if found := _CASSETTE.search(prefix):
        return read_cassette(data, "toml" if found["toml"] else "yaml")
    return None


def read_exchange(data: bytes) -> Exchange:
    """One response. Raises `ValueError` for a file that saving has altered beyond use."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise ValueError("the file is UTF-16; save the stream unmodified, or as UTF-8")
    data = data.removeprefix(codecs.BOM_UTF8)
    return read_curl_output(data) if is_curl_output(data) else read_http(data)
