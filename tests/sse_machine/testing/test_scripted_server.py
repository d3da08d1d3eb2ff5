from itertools import takewhile

import pytest
from h2.connection import H2Connection
from h2.events import DataReceived

from sse_machine.testing import Answer, Turn
from sse_machine.testing._server import ScriptedServer
from sse_machine.testing._wires import ServerPause
from tests.support import ANSWER

POST = [(":method", "POST"), (":scheme", "https"), (":authority", "a"), (":path", "/")]


@pytest.mark.parametrize("actions_before_the_reset", [0, 3])
def test_the_next_stream_is_served_after_the_client_resets_one(actions_before_the_reset):
    client, server = H2Connection(), ScriptedServer(lambda request: Turn(ANSWER), http2=True)
    client.initiate_connection()
    client.send_headers(1, POST, end_stream=True)
    sent, actions = server.feed(client.data_to_send()), server.actions()
    client.receive_data(sent + b"".join(next(actions) for _ in range(actions_before_the_reset)))
    client.reset_stream(1)
    client.send_headers(3, POST, end_stream=True)
    sent = server.feed(client.data_to_send())
    sent += b"".join(takewhile(lambda action: not isinstance(action, ServerPause), actions))
    body = [each.data for each in client.receive_data(sent) if isinstance(each, DataReceived)]
    assert b"".join(body) == ANSWER.stream()


@pytest.mark.parametrize(
    ("kind", "option", "value"),
    [(Answer, "piece_size", 0), (Turn, "ending", "soon"), (Turn, "framing", "oak")],
)
def test_the_error_names_an_invalid_option(kind, option, value):
    with pytest.raises(ValueError, match=option):
        kind(**{option: value})
