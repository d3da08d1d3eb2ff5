"""A proxy config that a release accepted keeps its meaning."""

import shutil
from math import inf

from io_bindings._cli import proxy_server
from io_bindings._cli.proxy_plan import Plan, UpstreamPlan
from sse_machine import Policy, Timeouts
from sse_machine._types.options import CallOptions
from tests.support import ROOT


def test_the_sample_of_version_1_opens(cli, monkeypatch, tmp_path):
    plans = []
    monkeypatch.setattr(proxy_server, "serve", lambda plan, sock: plans.append(plan))
    path = shutil.copy(ROOT / "tests/data/proxy-v1.toml", tmp_path)
    assert cli("proxy", "--config", path).exit_code == 0
    main = CallOptions(
        retries=2,
        hold="all",
        observe=True,
        unjudged="refuse",
        timeouts=Timeouts(connect=5, idle=60.5, progress=120, total=inf),
        policy=Policy(
            require_finish_reason=True,
            require_end_marker=True,
            require_valid_arguments=True,
            require_answer=True,
        ),
    )
    policy = Policy(require_finish_reason=False, require_complete_text=True)
    plain = CallOptions(retries=1, correct=True, hold="thinking", unjudged="warn", policy=policy)
    assert plans == [
        Plan(
            upstreams={
                "main": UpstreamPlan("https://models.example", main),
                "plain": UpstreamPlan("https://plain.example", plain),
            },
            ledger=str(tmp_path / "calls.db"),
            stop_on=["missing_end_marker"],
            record_rejected=str(tmp_path / "rejected"),
            workers=2,
            max_calls=9,
            drain_seconds=1.5,
            log_format="json",
            verbose=True,
        )
    ]
