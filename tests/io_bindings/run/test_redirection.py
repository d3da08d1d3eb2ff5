"""Which upstream is chosen for a command, from its variables and files."""

import base64
import json
from pathlib import Path

import pytest

from io_bindings._run.agents import choose_redirection
from io_bindings._run.redirection import Invocation, ProxyAddress, build_proxy_url, decode_origin

PROXY = ProxyAddress("http://127.0.0.1:9", "secret")
GATEWAY, OTHER = "https://gateway.example/v1", "https://other.example/v1"
OPENAI, ANTHROPIC = "https://api.openai.com/v1", "https://api.anthropic.com"
CHATGPT = "https://chatgpt.com/backend-api/codex"
CLAUDE_USER, CLAUDE_PROJECT = "/home/.claude/settings.json", "/home/a/b/.claude/settings.json"
CODEX_CONFIG, CODEX_AUTH = "/home/.codex/config.toml", "/home/.codex/auth.json"
CODEX_PROVIDER = f'model_provider = "g"\nmodel_providers.g.base_url = "{GATEWAY}"'


def redirect_command(command, variables=None, files=None, upstreams=None):
    invocation = Invocation(
        tuple(command.split()),
        {"HOME": "/home", **(variables or {})},
        Path("/home/a/b"),
        upstreams or {},
        lambda path: (files or {}).get(str(path), ""),
    )
    return choose_redirection(invocation, PROXY)


def format_settings(url, **variables):
    return json.dumps({"env": {"ANTHROPIC_BASE_URL": url, **variables}})


def format_sign_in(plan):
    claims = json.dumps({"https://api.openai.com/auth": {"chatgpt_plan_type": plan}})
    token = f"e30.{base64.urlsafe_b64encode(claims.encode()).decode().rstrip('=')}.e30"
    return json.dumps({"auth_mode": "chatgpt", "tokens": {"id_token": token}})


@pytest.mark.parametrize(
    ("command", "variables", "files", "expected_url"),
    [
        ("claude", {}, {}, ANTHROPIC),
        ("npx -y @anthropic-ai/claude-code@2", {}, {}, ANTHROPIC),
        ("/bin/claude", {"ANTHROPIC_BASE_URL": GATEWAY}, {}, GATEWAY),
        ("claude", {"ANTHROPIC_BASE_URL": OTHER}, {CLAUDE_USER: format_settings(GATEWAY)}, GATEWAY),
        (
            "claude",
            {"CLAUDE_CONFIG_DIR": "/c"},
            {"/c/settings.json": format_settings(OTHER)},
            OTHER,
        ),
        (
            "claude",
            {},
            {CLAUDE_USER: format_settings(OTHER), CLAUDE_PROJECT: format_settings(GATEWAY)},
            GATEWAY,
        ),
        ("codex exec", {"CODEX_API_KEY": "k"}, {}, OPENAI),
        ("codex", {}, {CODEX_AUTH: '{"OPENAI_API_KEY": "k"}'}, OPENAI),
        ("codex", {}, {CODEX_AUTH: format_sign_in("plus")}, CHATGPT),
        ("codex", {}, {CODEX_CONFIG: CODEX_PROVIDER}, GATEWAY),
        ("codex -p x", {}, {"/home/.codex/x.config.toml": CODEX_PROVIDER}, GATEWAY),
        (f"codex -c model_providers.g.base_url={OTHER}", {}, {CODEX_CONFIG: CODEX_PROVIDER}, OTHER),
        (f"codex --config=openai_base_url='{OTHER}'", {}, {}, OTHER),
        (
            "node x",
            {"OPENAI_BASE_URL": GATEWAY},
            {"/home/.env": f"OPENAI_BASE_URL={OTHER}"},
            GATEWAY,
        ),
    ],
)
def test_the_upstream_is_the_one_that_the_command_would_use(
    command, variables, files, expected_url
):
    redirection = redirect_command(command, variables, files)
    assert (redirection.urls, redirection.gaps) == ((expected_url,), ())
    assert build_proxy_url("", expected_url) in str(redirection)


@pytest.mark.parametrize(
    ("command", "variables", "files", "expected_text"),
    [
        ("claude", {"CLAUDE_CODE_USE_BEDROCK": "1"}, {}, "CLAUDE_CODE_USE_BEDROCK"),
        ("claude", {}, {CLAUDE_USER: format_settings(GATEWAY, HTTP_PROXY="p")}, "HTTP_PROXY"),
        ("claude", {}, {CLAUDE_USER: "{"}, "cannot be parsed"),
        ("claude", {}, {"/home/a/.env": f"export ANTHROPIC_BASE_URL={GATEWAY}"}, "--upstream"),
        ("claude", {}, {"/home/a/.claude/settings.json": format_settings(GATEWAY)}, "--upstream"),
        (
            "claude",
            {},
            {"/home/.config/anthropic/configs/default.json": '{"base_url": "x"}'},
            "--upstream",
        ),
        ("claude", {}, {"/home/.claude/remote-settings.json": '{"model": "m"}'}, "organization"),
        ("claude --bare", {}, {CLAUDE_PROJECT: format_settings(GATEWAY)}, "--bare"),
        ("claude --settings s", {}, {"/home/a/b/s": format_settings(GATEWAY)}, "--settings"),
        ("claude", {}, {"/etc/claude-code/managed-settings.json": format_settings(OTHER)}, "every"),
        ("codex", {}, {}, "--upstream"),
        ("codex", {"CODEX_API_KEY": "k"}, {CODEX_AUTH: format_sign_in("plus")}, "--upstream"),
        ("codex", {}, {CODEX_AUTH: format_sign_in("enterprise")}, "--upstream"),
        ("codex exec", {"CODEX_API_KEY": "k", "OPENAI_BASE_URL": GATEWAY}, {}, "--upstream"),
        (
            "codex exec",
            {"CODEX_API_KEY": "k"},
            {"/home/a/.codex/config.toml": CODEX_PROVIDER},
            "--up",
        ),
        ("codex --oss", {}, {CODEX_CONFIG: CODEX_PROVIDER}, "--oss"),
        ("codex", {}, {CODEX_CONFIG: 'model_provider = "amazon-bedrock"'}, "no base_url"),
        ("gemini -s", {}, {}, "sandbox"),
        (
            "gemini",
            {},
            {"/home/.gemini/settings.json": '"selectedType": "oauth-personal"'},
            "sign-in",
        ),
        ("qwen", {}, {"/home/.qwen/settings.json": '"sandbox": "docker"'}, "sandbox"),
        ("qwen --proxy p", {}, {}, "HTTPS_PROXY"),
        ("opencode --pure", {}, {}, "--pure"),
        ("opencode", {"OPENCODE_CONFIG_CONTENT": "[]"}, {}, "JSON object"),
        ("node x", {}, {"/home/a/b/.env": f"OPENAI_BASE_URL={GATEWAY}"}, "--upstream"),
        (
            "node x",
            {"OPENAI_BASE_URL": "https://bedrock-mantle.us-east-1.api.aws/v1"},
            {},
            "signed",
        ),
        ("node x", {"OPENAI_BASE_URL": "https://user:hush@gateway.example"}, {}, "user name"),
    ],
)
def test_nothing_is_redirected_where_it_is_unsafe(command, variables, files, expected_text):
    redirection = redirect_command(command, variables, files)
    assert redirection.command == tuple(command.split())
    assert not (redirection.variables or redirection.urls or redirection.coverage)
    assert expected_text in redirection.gaps[0] and "hush" not in redirection.gaps[0]


@pytest.mark.parametrize(
    ("upstreams", "variables", "expected_urls"),
    [
        ({}, {"OPENAI_API_KEY": "k"}, {}),
        ({"": "https://gateway.example"}, {}, {"OPENAI_BASE_URL": GATEWAY}),
        ({"": GATEWAY}, {"ANTHROPIC_API_KEY": "k"}, {"ANTHROPIC_BASE_URL": GATEWAY}),
        ({"": ANTHROPIC}, {"OPENAI_API_KEY": "k"}, {"ANTHROPIC_BASE_URL": ANTHROPIC}),
        ({"": GATEWAY}, {"ANTHROPIC_BASE_URL": GATEWAY}, {"ANTHROPIC_BASE_URL": GATEWAY}),
        ({"openai": OTHER, "MY_URL": GATEWAY}, {}, {"OPENAI_BASE_URL": OTHER, "MY_URL": GATEWAY}),
    ],
)
def test_upstream_sets_only_the_variable_of_its_own_api(upstreams, variables, expected_urls):
    expected = {name: build_proxy_url(PROXY.url, url) for name, url in expected_urls.items()}
    assert redirect_command("node x", variables, upstreams=upstreams).variables == expected


def test_an_unnamed_upstream_is_an_error_beside_the_keys_of_two_apis():
    with pytest.raises(ValueError, match="NAME=URL"):
        files = {"/home/a/b/.env": "ANTHROPIC_API_KEY=k"}
        redirect_command("node x", {"OPENAI_API_KEY": "k"}, files, {"": GATEWAY})


@pytest.mark.parametrize("command", ["claude", "codex"])
def test_upstream_settles_an_uncertain_provider(command):
    files = {"/home/.env": f"ANTHROPIC_BASE_URL={OTHER}"}
    assert redirect_command(command, files=files, upstreams={"": GATEWAY}).urls == (GATEWAY,)


def test_a_script_with_the_name_of_an_agent_gets_none_of_its_flags():
    redirection = redirect_command("./codex.py exec", {"CODEX_API_KEY": "k"})
    assert redirection.command == ("./codex.py", "exec") and not redirection.coverage


def test_the_override_follows_the_last_of_the_user():
    command = redirect_command("codex exec -c a=1 go", {"CODEX_API_KEY": "k"}).command
    assert command[:5] == ("codex", "exec", "-c", "a=1", "-c") and command[-1] == "go"


@pytest.mark.parametrize("origin", ["https://a.example", "http://[::1]:80", "http://a_b:8080"])
def test_a_proxy_url_keeps_the_origin_path_and_query(origin):
    segment, rest = build_proxy_url("", f"{origin}/v1?x=1")[1:].split("/", 1)
    assert (decode_origin(segment), rest) == (origin, "v1?x=1")
