"""Servers that others wrote, run on loopback."""

import glob
import os
import shutil
import socket
import ssl
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import trustme

from tests.drivers import wait_until
from tests.support import ROOT, skip_unless

_IS_ROOT = hasattr(os, "geteuid") and os.geteuid() == 0


def find_program(name):
    directories = [os.environ["PATH"], "/usr/sbin", *glob.glob("/usr/lib/postgresql/*/bin")]
    path = shutil.which(name, path=os.pathsep.join(directories))
    skip_unless(path, name)
    return path


def get_unprivileged_options():
    """Options for `subprocess`: PostgreSQL refuses to run as root."""
    return {"user": "nobody", "cwd": "/"} if _IS_ROOT else {}


@contextmanager
def create_server_directory():
    with tempfile.TemporaryDirectory() as name:
        if _IS_ROOT:
            shutil.chown(name, "nobody")
        yield Path(name)


def write_certificate(path):
    """Write a key and its certificate, and return a context that trusts them."""
    authority = trustme.CA()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(path)
    return ssl.create_default_context(cadata=authority.cert_pem.bytes().decode())


@contextmanager
def reserve_port():
    """Yield a loopback port for a server that cannot bind port 0 and announce it.

    The socket stays bound and never listens. Linux then assigns the port to nobody else, but lets
    a server that sets SO_REUSEADDR bind it by number, also after a restart.
    """
    with socket.socket() as reservation:
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind(("127.0.0.1", 0))
        yield reservation.getsockname()[1]


@contextmanager
def _run_process(command, **options):
    with subprocess.Popen(command, **{"cwd": ROOT, **options}) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def run_server(command, port, **options):
    """Yield the process once it listens on `port`, which must come from `reserve_port`."""

    def is_listening():
        assert process.poll() is None, "the server has exited"
        with socket.socket() as sock:
            return sock.connect_ex(("127.0.0.1", port)) == 0

    with _run_process(command, **options) as process:
        wait_until(is_listening, 60)
        yield process


@contextmanager
def run_proxy(command, **options):
    """Run an `sse-machine proxy` command on port 0, and yield the URL that it announces."""
    command = [*command, "--listen", "0"]
    with _run_process(command, stdout=subprocess.PIPE, text=True, **options) as process:
        yield process.stdout.readline().split()[-1]
