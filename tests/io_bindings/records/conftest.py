"""A fresh ledger's location on each database, with ways to look inside it and to break it."""

import os
import resource
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing, contextmanager

import psycopg
import pytest

from io_bindings._records import engines
from io_bindings._records.ledger import get_store
from io_bindings.testing import Provider
from sse_machine.testing import Turn
from tests import programs
from tests.support import ANSWER, ROOT, text

COMPLETE = Turn([ANSWER.stream()], framing="length")
_HOLD_THE_LOCK = """import sqlite3, sys
connection = sqlite3.connect(sys.argv[1], timeout=60)
connection.execute("BEGIN IMMEDIATE")
print(flush=True)
sys.stdin.read()"""


class Cluster:
    def __init__(self, home, port):
        self._control, self._data = programs.find_program("pg_ctl"), home / "data"
        self._options = f"-h 127.0.0.1 -p {port} -k {home} -F"
        self.url = f"postgresql://tester@127.0.0.1:{port}"
        self._run("init", "-o", "--no-sync --auth=trust --username=tester")

    def start(self):
        self._run("start", "-o", self._options, "-l", self._data / "log")

    def stop(self, mode="fast"):
        self._run("stop", "-m", mode)

    def _run(self, *arguments):
        command = [self._control, *arguments, "-D", self._data, "--silent"]
        subprocess.run(command, check=True, **programs.get_unprivileged_options())


@pytest.fixture(scope="session")
def cluster():
    with programs.create_server_directory() as home, programs.reserve_port() as port:
        cluster = Cluster(home, port)
        cluster.start()
        yield cluster
        cluster.stop("immediate")


class SqliteStore:
    def __init__(self, directory):
        self._directory, self.location = directory, str(directory / "ledger.db")

    def execute(self, sql):
        with closing(sqlite3.connect(self.location)) as connection, connection:
            connection.execute(sql)

    def contents(self):
        return b"".join(path.read_bytes() for path in sorted(self._directory.glob("ledger.db*")))

    def load(self, version):
        shutil.copy(ROOT / f"tests/data/ledger-v{version}.sqlite", self.location)

    @contextmanager
    def locked(self):
        command = [sys.executable, "-S", "-c", _HOLD_THE_LOCK, self.location]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
            holder.stdout.readline()
            yield

    @contextmanager
    def broken(self, ledger, how):
        if how == "read-only":  # root ignores a file's mode
            inside = get_store(ledger)
            inside.run(lambda database: database.query("PRAGMA query_only = 1"))
            inside._engine.connect = lambda: sqlite3.connect(
                f"file:{self.location}?mode=ro",
                uri=True,
                isolation_level=None,
                check_same_thread=False,
            )
            yield
            ledger.records()  # which waits for the writes that nobody else waits for
            del inside._engine.connect
            inside._get_writer().database.close()
            return
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1, limits[1]))  # as on a full disk
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)


class PostgresStore:
    """Every test empties and uses the same database, since making one copies 300 files."""

    def __init__(self, cluster):
        self._cluster, self._name = cluster, "template1"
        self.location = f"{cluster.url}/{self._name}"
        self._set_read_only("off")
        self.execute("DROP TABLE IF EXISTS sse_machine_schema, sse_machine_runs, sse_machine_calls")

    def execute(self, sql):
        with psycopg.connect(self.location) as connection:
            connection.execute(sql)

    def contents(self):
        with psycopg.connect(self.location) as connection:
            tables = (f"sse_machine_{name}" for name in ("schema", "runs", "calls"))
            return repr(
                [connection.execute(f"TABLE {each}").fetchall() for each in tables]
            ).encode()

    def load(self, version):
        self.execute((ROOT / f"tests/data/ledger-v{version}.postgresql.sql").read_text())

    @contextmanager
    def locked(self):
        with psycopg.connect(self.location) as connection:
            connection.execute("LOCK sse_machine_runs, sse_machine_calls IN EXCLUSIVE MODE")
            yield

    @contextmanager
    def frozen(self):
        """Stop the backends that serve this database, in the cluster that the tests started."""
        with psycopg.connect(f"{self._cluster.url}/postgres") as connection:
            sql = "SELECT pid FROM pg_stat_activity WHERE datname = %s AND usename = 'tester'"
            backends = [pid for (pid,) in connection.execute(sql, [self._name])]
        assert backends
        with ExitStack() as stack:
            for pid in backends:
                os.kill(pid, signal.SIGSTOP)
                stack.callback(os.kill, pid, signal.SIGCONT)
            yield

    @contextmanager
    def broken(self, ledger, how):
        if how == "read-only":
            self._set_read_only("on")
            yield
            self._set_read_only("off")
            return
        self._cluster.stop()
        try:
            yield
        finally:
            self._cluster.start()

    def _set_read_only(self, value):
        self._administer(f"ALTER DATABASE {self._name} SET default_transaction_read_only = {value}")
        sessions = f"pg_stat_activity WHERE datname = '{self._name}' AND usename IS NOT NULL"
        self._administer(f"SELECT pg_terminate_backend(pid, 5000) FROM {sessions}")

    def _administer(self, sql):
        with psycopg.connect(f"{self._cluster.url}/postgres", autocommit=True) as connection:
            connection.execute(sql)


@pytest.fixture(params=["sqlite", "postgresql"])
def store(request, tmp_path):
    if request.param == "sqlite":
        return SqliteStore(tmp_path)
    return PostgresStore(request.getfixturevalue("cluster"))


@pytest.fixture
def sqlite(tmp_path):
    return SqliteStore(tmp_path)


@pytest.fixture
def provider():
    """Answers as `programs` expects."""
    turns = {"cut": Turn(ANSWER, marker=False), "stall": Turn([text("So far")], ending="stall")}
    with Provider(lambda request: turns.get(request.body.get("user"), COMPLETE)) as provider:
        yield provider


@pytest.fixture
def start(provider):
    """Starts one of `programs`. Its whole group is killed at the end, in case it has hung."""
    with ExitStack() as stack:

        def start(name, store, *arguments):
            command = [
                sys.executable,
                "-m",
                "tests.io_bindings.records.programs",
                name,
                provider.base_url,
            ]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            process = subprocess.Popen(
                [*command, store.location, *arguments], cwd=ROOT, start_new_session=True, **pipes
            )
            stack.enter_context(process)
            stack.callback(lambda: process.poll() is None and os.killpg(process.pid, 9))
            return process

        yield start


@pytest.fixture
def short_lock_wait(monkeypatch):
    monkeypatch.setattr(engines, "WRITE_TIMEOUT_SECONDS", 0.5)
