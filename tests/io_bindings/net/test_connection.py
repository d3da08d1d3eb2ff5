import socket

from io_bindings._net.connection import SocketConnection


def test_a_silent_connection_is_probed_before_a_nat_drops_it():
    with SocketConnection(socket.AF_INET).socket as opened:
        assert opened.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        assert opened.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE) == 60
