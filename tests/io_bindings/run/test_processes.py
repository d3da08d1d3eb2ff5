"""The terminal, the signals and the exit status are the command's, and nothing outlives it."""

import os
import pty
import signal
import socket
import termios

import psutil
import pytest

from tests.drivers import wait_until

# It leaves a daemon that ignores SIGTERM, in a session of its own, and prints both process ids.
DAEMONIZE = """
import os, signal, sys, time
reader, writer = os.pipe()
if not os.fork():
    os.setsid()
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if daemon_id := os.fork():
        os.write(writer, b"%d" % daemon_id)
        os._exit(0)
    time.sleep(60)
ids = f"{os.getpid()} {os.getppid()} {os.read(reader, 20).decode()}"
with open("ids.tmp", "w") as file:
    print(ids, os.environ["OPENAI_BASE_URL"], file=file)
os.rename("ids.tmp", "ids")
while not os.path.exists("exit"):
    time.sleep(0.02)
"""
COUNT_SIGNALS = """
import os, signal, sys, time
numbers = []
for number in signal.SIGINT, signal.SIGTERM, signal.SIGWINCH, signal.SIGHUP:
    signal.signal(number, lambda number, _: numbers.append(number))
print("ready", os.isatty(0) and os.tcgetpgrp(0) == os.getpgrp(), flush=True)
while not numbers:
    time.sleep(0.01)
time.sleep(0.5)
print(*numbers, flush=True)
sys.exit(7)
"""


def is_running(process_id):
    try:
        return psutil.Process(process_id).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def read_process_ids(directory):
    wait_until((directory / "ids").exists, 60)
    *ids, url = (directory / "ids").read_text().split()
    return list(map(int, ids)), int(url.split(":")[2].partition("/")[0])


@pytest.mark.parametrize(
    ("target", "number", "expected_status"),
    [
        ("nobody", None, 0),
        ("run", signal.SIGTERM, -signal.SIGTERM),
        ("run", signal.SIGKILL, -signal.SIGKILL),
        ("command", signal.SIGKILL, -signal.SIGKILL),
        ("supervisor", signal.SIGKILL, -signal.SIGKILL),
    ],
)
def test_no_process_or_port_is_left(start_cli, python, tmp_path, target, number, expected_status):
    options = "--upstream", "https://gateway.invalid", "--drain-seconds", "0.1"
    process = start_cli("run", *options, "--", python, "-c", DAEMONIZE)
    ids, port = read_process_ids(tmp_path)
    socket.create_connection(("127.0.0.1", port)).close()
    assert all(map(is_running, ids))
    if number:
        os.kill({"run": process.pid, "command": ids[0], "supervisor": ids[1]}[target], number)
    else:
        (tmp_path / "exit").touch()
    assert process.wait() == expected_status
    wait_until(lambda: not any(map(is_running, ids)), 20)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_audit_leaves_no_process(start_cli, python, tmp_path, number):
    process = start_cli("audit", "--tool", "now={}", "--", python, "-c", DAEMONIZE)
    ids, _ = read_process_ids(tmp_path)
    process.send_signal(number)
    wait_until(lambda: not any(map(is_running, ids)), 20)


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_reaches_the_command_once(start_cli, python, send, number):
    process = start_cli("run", "--", python, "-c", COUNT_SIGNALS)
    process.stdout.readline()
    send(process.pid, number)
    assert process.communicate()[0] == f"{number}\n"
    assert process.returncode == 7


@pytest.mark.parametrize(
    ("act", "expected_number"),
    [
        (lambda terminal: os.write(terminal, b"\x03"), signal.SIGINT),
        (lambda terminal: termios.tcsetwinsize(terminal, (30, 100)), signal.SIGWINCH),
    ],
)
def test_the_command_has_the_terminal(start_cli, python, act, expected_number):
    terminal, device = pty.openpty()
    process = start_cli(
        *("run", "--", python, "-c", COUNT_SIGNALS),
        stdin=device,
        preexec_fn=lambda: open(os.ttyname(0), "r+b", buffering=0).close(),  # makes it ours
    )
    assert process.stdout.readline() == "ready True\n"
    act(terminal)
    assert process.communicate()[0] == f"{expected_number}\n"
    os.close(terminal), os.close(device)


def test_arguments_and_input_reach_the_command_unchanged(start_cli):
    arguments = ["$HOME", "a b", "; touch x", "--retries", "", "--"]
    script = 'printf "[%s]" "$@"; cat'
    process = start_cli("run", "sh", "-c", script, "sh", *arguments)
    assert process.communicate("input")[0] == "".join(f"[{each}]" for each in arguments) + "input"


@pytest.mark.parametrize(
    ("command", "expected_status", "expected_text"),
    [
        ("no-such-command; true", 127, "no-such-command; true: command not found"),
        ("/etc/passwd", 126, "/etc/passwd: Permission denied"),
        ("false", 1, "NOTHING was protected"),
    ],
)
def test_exit_status(run_cli, tmp_path, command, expected_status, expected_text):
    result = run_cli("--", command)
    assert ("protecting" in result.stderr) == (expected_status == 1)
    assert result.returncode == expected_status and expected_text in result.stderr
    assert not list(tmp_path.iterdir())  # neither its directory nor an empty log


@pytest.mark.parametrize(
    "options",
    [("--workers", "2"), ("--listen", "0.0.0.0:0"), ("--hold", "some"), ("--upstream", "x")],
)
def test_an_invalid_option_starts_nothing(run_cli, options):
    result = run_cli(*options, "--", "echo", "started")
    assert (result.returncode, result.stdout) == (2, "")
