"""Runs the steps of docs/operating.md, with a gateway that truncates 5% of responses."""

import configparser
import json
import re
import shlex
import subprocess

import yaml

from io_bindings.testing import Provider
from sse_machine.testing import Turn
from tests import programs
from tests.io_bindings.proxy.support import MAIN, get_root_url, wait_until
from tests.io_bindings.proxy.test_operations import scrape_metric
from tests.support import ANSWER, BODY, ROOT

PAGE = (ROOT / "docs/operating.md").read_text("utf-8")
CONFIG, UNIT, REPORT, REPORTED, REPLAY, ALERT, UPKEEP = re.findall(
    r"^```\w*\n(.*?)^```$", PAGE, re.MULTILINE | re.DOTALL
)
TRUNCATED = Turn(ANSWER, marker=False, headers={"x-request-id": "req_7"})


def strip_time_and_route(report):
    return re.sub(r"\d{4}-\d\d-\d\d|\d\d:00|[0-9a-f]{12}", "", report).split()


def test_the_page_leads_from_observing_to_enforcing(tmp_path, http):
    programs.find_program("curl")

    def replace_paths(text):
        text = re.sub("/etc/sse-machine|/var/lib/sse-machine", str(tmp_path), text)
        text = re.sub(r"(?m)(^|/opt/sse-machine/bin/)sse-machine ", f"{shlex.join(MAIN)} ", text)
        text = text.replace("https://api.openai.com", get_root_url(valid))
        return text.replace("https://gateway.example", get_root_url(truncating))

    def run(block):
        return subprocess.run(["bash", "-ec", replace_paths(block)], capture_output=True, text=True)

    def start(config, log):
        unit = configparser.ConfigParser()
        unit.read_string(UNIT)
        (tmp_path / "proxy.toml").write_text(replace_paths(config))
        return programs.run_proxy(
            shlex.split(replace_paths(unit["Service"]["ExecStart"])), stderr=log
        )

    def send_request(name):
        body = {**BODY, "model": "large", "stream": True}
        return http.post(f"{url}/{name}/v1/chat/completions", json=body).content

    with (
        Provider(ANSWER) as valid,
        Provider(*[ANSWER] * 19, TRUNCATED) as truncating,
        open(tmp_path / "log", "w") as log,
    ):
        with start(CONFIG, log) as url:
            assert all(
                b"remove" in send_request(name) for name in ("openai", "gateway") for _ in range(20)
            )
            wait_until(lambda: "unfinished" not in run(REPORT).stdout)
        report, replay = run(REPORT), run(REPLAY)
        with start(CONFIG.replace("observe = true\n", ""), log) as url:
            assert b"remove" not in send_request("gateway") and b"remove" in send_request("openai")
            metrics = http.get(f"{url}/_sse_machine/metrics").text
            verdicts = scrape_metric(http, url, "verdicts_total")
            upkeep = run(UPKEEP.replace("http://127.0.0.1:8787", url))

    # An hour that ends in the middle of the test gives more rows.
    if len(set(re.findall(r"\d\d:00", report.stdout))) == 1:
        assert strip_time_and_route(report.stdout) == strip_time_and_route(REPORTED)
    assert (report.returncode, replay.returncode, upkeep.returncode) == (1, 1, 0)
    assert '"x-request-id", "req_7"' in replay.stdout and "missing_end_marker" in replay.stdout
    assert "Records deleted: 0" in upkeep.stdout

    lines = [json.loads(line) for line in (tmp_path / "log").read_text().splitlines()]
    assert "protects nothing" in lines[0]["message"]
    named = [line["sse_machine.capture"] for line in lines if "error.type" in line]
    assert named == sorted(map(str, (tmp_path / "rejected").iterdir())) and len(named) == 1 + 3

    [rule] = yaml.safe_load(ALERT)["groups"][0]["rules"]
    assert 'sse_machine_verdicts_total{state="rejected", failure!="http_status"}' in rule["expr"]
    assert verdicts == {
        ("missing_end_marker", "large", "rejected", "gateway"): 3,
        ("", "large", "released", "openai"): 1,
    }
    names = set(re.findall(r"sse_machine_[a-z_]+", PAGE)) - {"sse_machine_refusals_total"}
    assert [name for name in names if f"# TYPE {name} " not in metrics] == []
