"""An interpreter that has the start-up hook, as an installation of the package has."""

import os
import signal
import subprocess
import sys
import venv

import pytest

from tests.support import ROOT


@pytest.fixture(scope="session")
def python(tmp_path_factory):
    directory = tmp_path_factory.mktemp("venv")
    venv.create(directory, symlinks=True)
    site_packages = next(directory.glob("lib/*/site-packages"))
    (site_packages / "paths.pth").write_text("\n".join(filter(os.path.isdir, sys.path)))
    (ROOT / "src" / "sse_machine_run.pth").copy_into(site_packages)
    return str(directory / "bin" / "python")


def restore_sigint():
    """A shell's background job ignores SIGINT, and `run` would leave it ignored."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@pytest.fixture
def start_cli(python, tmp_path, tmp_path_factory):
    """Start `sse-machine` in `tmp_path`, with no variable of this process but PATH."""
    processes = []

    def start(*arguments, environment=None, **options):
        variables = {
            **dict.fromkeys(("HOME", "TMPDIR"), str(tmp_path)),
            "PATH": os.environ["PATH"],
            "PYTHONPYCACHEPREFIX": str(tmp_path_factory.getbasetemp() / "bytecode"),
        }
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen(
            [python, "-c", "from io_bindings._cli import main; main()", *map(str, arguments)],
            env=variables | (environment or {}),
            cwd=tmp_path,
            text=True,
            **{"start_new_session": True, "preexec_fn": restore_sigint, **pipes, **options},
        )
        processes.append(process)
        return process

    yield start
    for process in processes:
        with process:
            process.kill()


@pytest.fixture
def run_cli(start_cli):
    def run(*arguments, **options):
        process = start_cli("run", *arguments, **options)
        output, errors = process.communicate()
        return subprocess.CompletedProcess(arguments, process.returncode, output, errors)

    return run
