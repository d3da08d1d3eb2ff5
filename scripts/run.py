"""Sets up a virtual environment, then runs the tests or an sse-machine command in it.

python3 scripts/run.py demo
python3 scripts/run.py test [pytest's arguments]
"""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ENVIRONMENT = ROOT / f".venv-{sys.version_info.major}.{sys.version_info.minor}"
PROGRAMS = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin")


def install(name: str, *requirements: str) -> None:
    """Install once, and again when the files that list the dependencies have changed."""
    sources = (ROOT / "pyproject.toml", ROOT / "requirements" / "test.txt")
    expected, stamp = b"".join(path.read_bytes() for path in sources), ENVIRONMENT / f"{name}.stamp"
    if stamp.exists() and stamp.read_bytes() == expected:
        return
    print(f"Installing into {ENVIRONMENT.name} ...", file=sys.stderr)
    python, uv = PROGRAMS / "python", shutil.which("uv")  # uv installs ten times as fast
    venv.create(ENVIRONMENT, with_pip=not uv)
    command = [uv, "pip", "install", "--python", python] if uv else [python, "-m", "pip", "install"]
    options = [] if uv else ["--no-compile", "--disable-pip-version-check"]
    # The installer shows its progress, apart from the output of the command that follows.
    if subprocess.call([*command, *options, *requirements], cwd=ROOT, stdout=sys.stderr):
        sys.exit("The installation failed.")
    stamp.write_bytes(expected)


def main(arguments: list[str]) -> int:
    if sys.version_info < (3, 15):  # noqa: UP036 - no installer has checked it yet
        sys.exit("sse-machine needs Python 3.15 or newer.")
    if arguments[:1] == ["test"]:
        install("test", "-e", ".[proxy,toolbox]", "-r", "requirements/test.txt")
        # Three workers keep two cores busy, since many tests wait for a server.
        pytest = [PROGRAMS / "python", "-m", "pytest", "-q", "-n", "3", "--dist", "worksteal"]
        return subprocess.call([*pytest, *arguments[1:]], cwd=ROOT)
    install("run", "-e", ".")
    return subprocess.call([PROGRAMS / "sse-machine", *arguments])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
