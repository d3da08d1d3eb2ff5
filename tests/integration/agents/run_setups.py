"""Three set-ups of each agent: its default provider, one in its configuration, and a `.env` file.

Each has the host that the agent sends its key to. To confirm those without `sse-machine run`,
and then with it: `python -m tests.integration.agents.run_setups [AGENT...]`.
"""

import base64
import json
import sys
from dataclasses import replace
from typing import NamedTuple

from tests.integration.agents.agents import AGENTS, FAKE_KEY, Agent
from tests.integration.agents.run_harness import GATEWAY_HOST, run_with_real_hosts

OPENAI, ANTHROPIC = "api.openai.com", "api.anthropic.com"
GOOGLE, ALIBABA = "generativelanguage.googleapis.com", "dashscope.aliyuncs.com"


class Setup(NamedTuple):
    agent: Agent
    key_host: str
    is_protected: bool = True


def configure_agent(name, *, unset=(), environment=None, **changes):
    agent = AGENTS[name]
    kept = {key: value for key, value in agent.environment.items() if key not in unset}
    return replace(agent, environment=kept | (environment or {}), **changes)


def format_dotenv(**variables):
    return "".join(f"{name}={value}\n" for name, value in variables.items())


_CODEX_CONFIG = AGENTS["codex"].files[".codex/config.toml"].replace("openai_base_url", "# ")
_CODEX_PROVIDER = """model_provider = "gateway"
model_providers.gateway = { name = "g", base_url = "$origin/v1", env_key = "GATEWAY_KEY" }
"""
_CLAIMS = json.dumps({"https://api.openai.com/auth": {"chatgpt_plan_type": "plus"}})
_ID_TOKEN = f"e30.{base64.urlsafe_b64encode(_CLAIMS.encode()).decode().rstrip('=')}.e30"
_CHATGPT_TOKENS = {"id_token": _ID_TOKEN, "access_token": FAKE_KEY, "refresh_token": "none"}
_CHATGPT_SIGN_IN = {
    "auth_mode": "chatgpt",
    "tokens": _CHATGPT_TOKENS | {"account_id": "a"},
    "last_refresh": "2100-01-01T00:00:00Z",
}
_CLAUDE_URL = ("ANTHROPIC_BASE_URL",)
_GEMINI_URL = ("GOOGLE_GEMINI_BASE_URL", "GEMINI_CLI_NO_RELAUNCH")
_QWEN_VARIABLES = ("OPENAI_API_KEY", "OPENAI_BASE_URL", "QWEN_CODE_NO_RELAUNCH")
_QWEN_MODEL = {"id": "scripted", "baseUrl": "$origin/v1", "envKey": "GATEWAY_KEY"}
_QWEN_SETTINGS = json.loads(AGENTS["qwen"].files[".qwen/settings.json"])
_PURE = ("OPENCODE_PURE",)
_FOREIGN_DOTENV = {
    "project/.env": format_dotenv(OPENAI_API_KEY=FAKE_KEY, OPENAI_BASE_URL="$origin/v1")
}

SETUPS = {
    "codex-default": Setup(
        configure_agent("codex", files={".codex/config.toml": _CODEX_CONFIG}), OPENAI
    ),
    "codex-chatgpt": Setup(
        configure_agent(
            "codex",
            unset=["CODEX_API_KEY"],
            files={
                ".codex/config.toml": _CODEX_CONFIG,
                ".codex/auth.json": json.dumps(_CHATGPT_SIGN_IN),
            },
        ),
        "chatgpt.com",
    ),
    "codex-custom": Setup(
        configure_agent(
            "codex",
            unset=["CODEX_API_KEY"],
            environment={"GATEWAY_KEY": FAKE_KEY},
            arguments=(*AGENTS["codex"].arguments, "-c", "model=gpt-5.2"),
            files={".codex/config.toml": _CODEX_CONFIG + _CODEX_PROVIDER},
        ),
        GATEWAY_HOST,
    ),
    "codex-dotenv": Setup(
        configure_agent(
            "codex",
            unset=["CODEX_API_KEY"],
            files={
                ".codex/config.toml": _CODEX_CONFIG + _CODEX_PROVIDER,
                ".codex/.env": format_dotenv(GATEWAY_KEY=FAKE_KEY),
            },
        ),
        GATEWAY_HOST,
    ),
    "claude-default": Setup(configure_agent("claude", unset=_CLAUDE_URL), ANTHROPIC),
    "claude-custom": Setup(
        configure_agent(
            "claude",
            environment={"ANTHROPIC_BASE_URL": f"https://{ANTHROPIC}"},
            files={".claude/settings.json": '{"env": {"ANTHROPIC_BASE_URL": "$origin"}}'},
        ),
        GATEWAY_HOST,
    ),
    # Claude Code does not read this file, but a tool that it runs may.
    "claude-dotenv": Setup(
        configure_agent(
            "claude",
            unset=_CLAUDE_URL,
            files={"project/.env": format_dotenv(ANTHROPIC_BASE_URL="$origin")},
        ),
        ANTHROPIC,
        is_protected=False,
    ),
    "gemini-default": Setup(configure_agent("gemini", unset=_GEMINI_URL, files={}), GOOGLE),
    "gemini-custom": Setup(AGENTS["gemini"], GATEWAY_HOST),
    "gemini-dotenv": Setup(
        configure_agent(
            "gemini",
            unset=["GEMINI_API_KEY", *_GEMINI_URL],
            files=AGENTS["gemini"].files
            | {
                "project/.env": format_dotenv(
                    GEMINI_API_KEY=FAKE_KEY, GOOGLE_GEMINI_BASE_URL="$origin"
                )
            },
        ),
        GATEWAY_HOST,
    ),
    "pi-default": Setup(
        configure_agent(
            "pi",
            environment={"ANTHROPIC_API_KEY": FAKE_KEY},
            arguments=("--provider", "anthropic", "--model", "claude-sonnet-4-6", "--print"),
            files={},
        ),
        ANTHROPIC,
    ),
    "pi-custom": Setup(AGENTS["pi"], GATEWAY_HOST),
    "pi-dotenv": Setup(
        configure_agent(
            "pi",
            environment={"OPENAI_API_KEY": FAKE_KEY},
            arguments=("--provider", "openai", "--model", "gpt-5.4", "--print"),
            files=_FOREIGN_DOTENV,
        ),
        OPENAI,
    ),
    "qwen-default": Setup(configure_agent("qwen", unset=_QWEN_VARIABLES[1:]), ALIBABA),
    "qwen-custom": Setup(
        configure_agent(
            "qwen",
            unset=_QWEN_VARIABLES,
            environment={"GATEWAY_KEY": FAKE_KEY},
            files={
                ".qwen/settings.json": json.dumps(
                    _QWEN_SETTINGS | {"modelProviders": {"openai": [_QWEN_MODEL]}}
                )
            },
        ),
        GATEWAY_HOST,
    ),
    "qwen-dotenv": Setup(
        configure_agent(
            "qwen", unset=_QWEN_VARIABLES, files=AGENTS["qwen"].files | _FOREIGN_DOTENV
        ),
        GATEWAY_HOST,
    ),
    "opencode-default": Setup(
        configure_agent(
            "opencode",
            unset=_PURE,
            environment={"ANTHROPIC_API_KEY": FAKE_KEY},
            arguments=("run", "--model=anthropic/claude-sonnet-4-6", "--title=job"),
        ),
        ANTHROPIC,
    ),
    "opencode-custom": Setup(configure_agent("opencode", unset=_PURE), GATEWAY_HOST),
    "opencode-dotenv": Setup(
        configure_agent(
            "opencode",
            unset=_PURE,
            environment={"OPENAI_API_KEY": FAKE_KEY},
            arguments=("run", "--model=openai/gpt-5.4", "--title=job"),
            files=AGENTS["opencode"].files | _FOREIGN_DOTENV,
        ),
        OPENAI,
    ),
}


def list_run_faults(setup):
    """The provider truncates its first response between two calls, if the set-up is protected."""
    outcome = run_with_real_hosts(setup.agent, "between-no-text" if setup.is_protected else "valid")
    expected_text = "1 rejected" if setup.is_protected else "NOTHING was protected"
    key_hosts = outcome.find_key_hosts()
    checks = {
        f"the key went to {key_hosts}": key_hosts == {setup.key_host},
        "the job was not finished": outcome.is_finished,
        "a call of the truncated response ran": not outcome.has_run_malformed_call,
        "the proxy's URL was saved": outcome.is_configuration_intact,
        f"the summary lacks {expected_text!r}": expected_text in outcome.output,
        "the start message is wrong": ("NOT protected" in outcome.output) != setup.is_protected,
    }
    faults = [fault for fault, is_passed in checks.items() if not is_passed]
    return [*faults, outcome.output[-900:]] if faults else []


def main():
    fault_count = 0
    for name, setup in SETUPS.items():
        if name.startswith(tuple(sys.argv[1:]) or ""):
            direct = run_with_real_hosts(setup.agent, "valid", launcher=())
            faults = list_run_faults(setup)
            if setup.key_host not in direct.find_key_hosts():
                faults.append(f"without run: {direct.find_key_hosts()} {direct.output[-400:]}")
            fault_count += len(faults)
            print(name, faults or "ok", flush=True)
    return bool(fault_count)


if __name__ == "__main__":
    sys.exit(main())
