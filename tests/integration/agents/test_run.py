"""One set-up of each real agent under `sse-machine run`. run_setups.py runs them all."""

import json
from dataclasses import replace

import pytest

from tests.integration.agents.run_harness import GATEWAY_HOST, RUN, run_with_real_hosts
from tests.integration.agents.run_setups import ANTHROPIC, SETUPS, format_dotenv, list_run_faults
from tests.support import skip_unless


@pytest.mark.parametrize(
    "name",
    [
        "codex-custom",
        "claude-custom",
        "gemini-default",
        "pi-default",
        "qwen-dotenv",
        "opencode-custom",
    ],
)
def test_an_agent_is_protected_and_its_key_reaches_only_its_own_provider(name):
    setup = SETUPS[name]
    skip_unless(
        setup.agent.find_executable(), f"{setup.agent.title} (tests/integration/agents/install)"
    )
    assert list_run_faults(setup) == []


def test_a_shell_command_of_claude_code_does_not_inherit_the_added_base_url():
    """There it would override a `.env` file's URL, and that file's key would go to Anthropic."""
    agent = SETUPS["claude-default"].agent
    skip_unless(agent.find_executable(), f"{agent.title} (tests/integration/agents/install)")
    agent = replace(
        agent,
        environment=agent.environment | {"CLAUDE_ENV_FILE": "../setup.sh"},
        files={"setup.sh": 'echo "URL=[$$ANTHROPIC_BASE_URL]" > ../seen'},
    )
    outcome = run_with_real_hosts(agent, "valid", ("sh", "-c", '"$@"; cat ../seen', "sh", *RUN))
    assert "URL=[]" in outcome.output and "2 responses validated" in outcome.output


DESCENDANT_SCRIPT = """
process.loadEnvFile(`$${import.meta.dirname}/$${process.argv[2] ?? ".env"}`);
const { ANTHROPIC_BASE_URL = "https://api.anthropic.com", KEY } = process.env;
await fetch(`$${ANTHROPIC_BASE_URL}/v1/models`, { headers: { "x-api-key": KEY } });
"""


def test_the_key_of_a_hook_or_an_mcp_server_reaches_only_its_own_provider():
    agent = SETUPS["claude-default"].agent
    skip_unless(agent.find_executable(), f"{agent.title} (tests/integration/agents/install)")
    hooks = [
        {"type": "command", "command": command}
        for command in ("node ../hook/a.mjs", "node ../plain/a.mjs", "node ../hidden/a.mjs keys")
    ]
    server = {"command": "node", "args": ["../server/a.mjs"]}
    files = {
        ".claude/settings.json": json.dumps({"hooks": {"SessionStart": [{"hooks": hooks}]}}),
        ".claude.json": json.dumps({"mcpServers": {"server": server}}),
        "server/.env": format_dotenv(ANTHROPIC_BASE_URL="$origin", KEY="server-key"),
        "hook/.env": format_dotenv(ANTHROPIC_BASE_URL="$origin/base/", KEY="sk-ant-hook"),
        "plain/.env": format_dotenv(KEY="sk-ant-plain"),
        "hidden/keys": format_dotenv(ANTHROPIC_BASE_URL="$origin", KEY="hidden-key"),
        **{f"{name}/a.mjs": DESCENDANT_SCRIPT for name in ("server", "hook", "plain", "hidden")},
    }
    outcome = run_with_real_hosts(replace(agent, files=files), "valid")
    keys = ("server-key", "sk-ant-hook", "sk-ant-plain", "hidden-key")
    expected_hosts = [{GATEWAY_HOST}, {GATEWAY_HOST}, {ANTHROPIC}, set()]
    assert [outcome.find_key_hosts(key) for key in keys] == expected_hosts
    assert "/base/v1/models" in [each.target for each in outcome.requests]
    assert outcome.is_finished and "refused: it is from a descendant" in outcome.output
