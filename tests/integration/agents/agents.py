"""The coding agents, and how each one runs a single prompt offline."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from string import Template

SOURCES = Path(__file__).parent
INSTALLED = Path(os.environ.get("SSE_MACHINE_AGENTS") or SOURCES / "installed").resolve()
PROMPT = "Create both files."
FAKE_KEY = "not-a-real-key"


@dataclass(frozen=True, kw_only=True)
class Agent:
    """`$origin` in a value of `environment` or `files` is the provider's scheme, host and port."""

    title: str
    package: str
    dialect: str
    executable: str  # a glob in node_modules, since a native package's name has the platform
    arguments: tuple[str, ...]  # the prompt follows them
    shell_tool: str
    command_parameter: str = "command"
    environment: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, str] = field(default_factory=dict)  # by path in the home directory

    def find_executable(self):
        return next((INSTALLED / "node_modules").glob(self.executable), None)

    def read_version(self):
        manifest = INSTALLED / "node_modules" / self.package / "package.json"
        return json.loads(manifest.read_text())["version"]

    def build_command(self):
        return [str(self.find_executable()), *self.arguments, PROMPT]

    def build_environment(self, origin):
        return {
            name: Template(value).substitute(origin=origin)
            for name, value in self.environment.items()
        }

    def write_files(self, home_directory, origin):
        for name, content in self.files.items():
            path = home_directory / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(Template(content).substitute(origin=origin))


_CODEX_CONFIG = """
model = "gpt-5.1"
openai_base_url = "$origin/v1"
sandbox_mode = "danger-full-access"
check_for_update_on_startup = false
analytics.enabled = false
features = { apps = false, plugins = false }
"""
# Qwen Code is a fork of Gemini CLI, and reads the same keys.
_NO_REPORTS = {"general": {"enableAutoUpdate": False}, "privacy": {"usageStatisticsEnabled": False}}
_PI_PROVIDER = {
    "api": "openai-completions",
    "baseUrl": "$origin/v1",
    "apiKey": FAKE_KEY,
    "models": [{"id": "scripted"}],
}
_OPENCODE_PROVIDER = {
    "npm": "@ai-sdk/openai-compatible",
    "options": {"baseURL": "$origin/v1", "apiKey": FAKE_KEY},
    "models": {"scripted": {}},
}

AGENTS = {
    "codex": Agent(
        title="Codex",
        package="@openai/codex",
        dialect="responses",
        executable=".bin/codex",
        arguments=("exec", "--skip-git-repo-check"),
        shell_tool="exec_command",
        command_parameter="cmd",
        environment={"CODEX_API_KEY": FAKE_KEY},
        files={".codex/config.toml": _CODEX_CONFIG},
    ),
    "claude": Agent(
        title="Claude Code",
        package="@anthropic-ai/claude-code",
        dialect="messages",
        executable="@anthropic-ai/claude-code-linux-*64/claude",
        arguments=(
            "--model=claude-sonnet-4-5",
            "--allowedTools=Bash",
            "--permission-mode=acceptEdits",
            "--print",
        ),
        shell_tool="Bash",
        environment={
            "ANTHROPIC_API_KEY": FAKE_KEY,
            "ANTHROPIC_BASE_URL": "$origin",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        },
    ),
    "gemini": Agent(
        title="Gemini CLI",
        package="@google/gemini-cli",
        dialect="gemini",
        executable=".bin/gemini",
        arguments=("--model=gemini-2.5-pro", "--yolo", "--prompt"),
        shell_tool="run_shell_command",
        environment={
            "GEMINI_API_KEY": FAKE_KEY,
            "GEMINI_CLI_NO_RELAUNCH": "true",
            "GEMINI_CLI_TRUST_WORKSPACE": "true",
            "GOOGLE_GEMINI_BASE_URL": "$origin",
        },
        files={
            ".gemini/settings.json": json.dumps(
                _NO_REPORTS | {"security": {"auth": {"selectedType": "gemini-api-key"}}}
            )
        },
    ),
    "pi": Agent(
        title="pi",
        package="@earendil-works/pi-coding-agent",
        dialect="chat",
        executable=".bin/pi",
        arguments=("--provider", "local", "--model", "scripted", "--print"),
        shell_tool="bash",
        environment={"PI_OFFLINE": "1"},
        files={".pi/agent/models.json": json.dumps({"providers": {"local": _PI_PROVIDER}})},
    ),
    "qwen": Agent(
        title="Qwen Code",
        package="@qwen-code/qwen-code",
        dialect="chat",
        executable=".bin/qwen",
        arguments=("--auth-type=openai", "--yolo", "--prompt"),
        shell_tool="run_shell_command",
        environment={
            "OPENAI_API_KEY": FAKE_KEY,
            "OPENAI_BASE_URL": "$origin/v1",
            "OPENAI_MODEL": "scripted",
            "QWEN_CODE_NO_RELAUNCH": "true",
        },
        files={
            ".qwen/settings.json": json.dumps(
                _NO_REPORTS | {"memory": {"enableManagedAutoMemory": False}}
            )
        },
    ),
    "opencode": Agent(
        title="opencode",
        package="opencode-ai",
        dialect="chat",
        executable="opencode-linux-*64/bin/opencode",
        arguments=("run", "--model=local/scripted", "--title=job"),
        shell_tool="bash",
        environment={
            "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1",
            "OPENCODE_DISABLE_MODELS_FETCH": "1",
            "OPENCODE_PURE": "1",
            "npm_config_offline": "true",
        },
        files={
            ".config/opencode/opencode.json": json.dumps(
                {"autoupdate": False, "snapshot": False, "provider": {"local": _OPENCODE_PROVIDER}}
            )
        },
    ),
}
