"""Checks the guard under agent frameworks that are too large for CI, and updates the manual.

python -m tests.integration.frameworks DIRECTORY [NAME ...]

Each framework gets its own environment in DIRECTORY, beside its log. Its jobs run with telemetry
off, in a network namespace that has only loopback. This needs Linux, uv, unshare and ip.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

from benchmarks.page import with_table

ROOT = Path(__file__).resolve().parents[3]
# The name in `agents`, the title, the API that it speaks, and what to install.
FRAMEWORKS = {
    "crewai": ("CrewAI", "chat", "crewai==1.15.44"),
    "dspy": ("DSPy", "responses", "dspy==3.5.1"),
    "llamaindex": (
        "LlamaIndex",
        "chat",
        "llama-index-core==0.14.26",
        "llama-index-llms-openai==0.9.1",
    ),
    "smolagents": ("smolagents", "chat", "smolagents==1.26.0", "openai==3.76.1"),
    "adk": ("Google's ADK", "gemini", "google-adk==2.17.1"),
    "strands": ("Strands", "converse", "strands-agents==1.70.0"),
    "agno": ("Agno", "chat", "agno==3.1.10", "openai==3.76.1"),
}
NO_TELEMETRY = {
    "OTEL_SDK_DISABLED": "true",
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "AGNO_TELEMETRY": "false",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "true",
    "DO_NOT_TRACK": "1",
}
ONLY_LOOPBACK = [
    "unshare",
    "--net",
    "--map-root-user",
    "sh",
    "-c",
    'ip link set lo up && exec "$@"',
    "-",
]
TABLE_HEADER = (
    "| Framework | API | Jobs | Went wrong unguarded | Went wrong guarded |\n"
    "| --- | --- | --: | --: | --: |"
)


def run(name, output_directory):
    home, results = output_directory / name, output_directory / f"{name}.json"
    python = home / "bin" / "python"
    if not python.exists():
        subprocess.run(["uv", "venv", "--quiet", "--python", sys.executable, home], check=True)
    install = ["uv", "pip", "install", "--quiet", "--python", python, "-e", ROOT]
    subprocess.run([*install, *FRAMEWORKS[name][2:]], check=True)
    with (output_directory / f"{name}.log").open("w") as log:
        subprocess.run(
            [*ONLY_LOOPBACK, python, "-m", "tests.integration.frameworks.job", name, results],
            env={"PATH": os.environ["PATH"], "HOME": home, "PYTHONPATH": ROOT, **NO_TELEMETRY},
            cwd=home,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            check=True,
        )
    return json.loads(results.read_text())


def main(output_directory, *names):
    rows, has_passed = [TABLE_HEADER], True
    for name in names or FRAMEWORKS:
        results_by_side, (title, api, pin, *_) = (
            run(name, Path(output_directory).resolve()),
            FRAMEWORKS[name],
        )
        unguarded, guarded = (
            sum(map(bool, results_by_side[side])) for side in ("unguarded", "guarded")
        )
        jobs, version = len(results_by_side["guarded"]), pin.partition("==")[2]
        rows.append(f"| {title} {version} | {api} | {jobs} | {unguarded} | {guarded} |")
        print(
            rows[-1],
            *{fault for faults in results_by_side["guarded"] for fault in faults},
            flush=True,
        )
        has_passed &= not guarded and results_by_side["judged"] >= jobs
    if not names:
        page = ROOT / "docs" / "guard.md"
        page.write_text(with_table(page.read_text("utf-8"), "frameworks", "\n".join(rows)), "utf-8")
    return (
        0
        if has_passed
        else "A guarded job went wrong, or too few responses were validated. See the logs."
    )


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if sys.argv[1:] else __doc__)
