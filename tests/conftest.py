import os
import random
from collections import defaultdict
from itertools import count

import pytest
from hypothesis import HealthCheck, settings
from typer.testing import CliRunner

from io_bindings import _settings
from io_bindings._cli import app
from io_bindings._guard import request_filter
from sse_machine._call import retry
from tests.drivers import DRIVERS, Wire
from tests.support import ROOT

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("SSE_MACHINE_EXAMPLES", "60")),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
os.umask(0o022)  # a group-writable settings file enables no contract


def pytest_addoption(parser):
    parser.addoption("--cases", type=int, help="run at most this many cases of each test")


def pytest_collection_modifyitems(config, items):
    """With --cases, keep a seeded sample of each parametrized test."""
    if limit := config.getoption("--cases"):
        tables = defaultdict(list)
        for item in items:
            tables[item.nodeid.partition("[")[0]].append(item)
        kept = set()
        for name, cases in tables.items():
            kept.update(random.Random(name).sample(cases, min(limit, len(cases))))
        config.hook.pytest_deselected(items=[item for item in items if item not in kept])
        items[:] = [item for item in items if item in kept]


def _forbid_skip(report):
    """Under SSE_MACHINE_NO_SKIPS, turn a skip into a failure unless CI cannot avoid it."""
    is_skip = report.skipped and not hasattr(report, "wasxfail")
    if is_skip and os.environ.get("SSE_MACHINE_NO_SKIPS"):
        reason = report.longrepr[2]
        lacks_recordings = "conformance" in report.nodeid and not (ROOT.parent / "shared").exists()
        if not lacks_recordings and "no IPv6 loopback" not in reason:
            report.outcome, report.longrepr = "failed", f"SSE_MACHINE_NO_SKIPS is set. {reason}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _forbid_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _forbid_skip((yield))


@pytest.fixture(autouse=True)
def system_file(monkeypatch, tmp_path_factory, request):
    """No test sees this machine's proxies, keys or settings."""
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name == "SSE_MACHINE_API_KEY":
            monkeypatch.delenv(name)
    home = tmp_path_factory.getbasetemp() / f"home-{abs(hash(request.node.nodeid))}"
    monkeypatch.setenv("XDG_CONFIG_HOME", str(home))
    monkeypatch.setattr(_settings, "SYSTEM_FILE", home.with_suffix(".toml"))
    return _settings.SYSTEM_FILE


@pytest.fixture(params=DRIVERS)
def driver(request):
    return DRIVERS[request.param]


@pytest.fixture(params=["http1", "http1-tls", "http2-tls"])
def wire(request):
    return Wire(request.param)


@pytest.fixture
def cli(monkeypatch, tmp_path):
    """Runs the command in this process, in an empty directory."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, **options):
        return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False, **options)

    return run


@pytest.fixture
def no_keep_alives(monkeypatch):
    """Keep-alive events depend on the clock, so a test that compares bytes freezes it."""
    monkeypatch.setattr(request_filter, "clock", float)


@pytest.fixture
def eager_keep_alives(monkeypatch):
    """A quarter of a second passes at each read of the guard's clock, so each keep-alive is due."""
    monkeypatch.setattr(request_filter, "clock", count(step=0.25).__next__)


@pytest.fixture
def no_backoff(monkeypatch):
    monkeypatch.setattr(retry, "_INITIAL_BACKOFF_SECONDS", 0)
