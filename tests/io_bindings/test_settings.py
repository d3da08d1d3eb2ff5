import json
import os
from contextlib import suppress
from types import SimpleNamespace

import anyio
import httpx
import pytest

from io_bindings import Client, Settings, _settings
from io_bindings.guard import guard
from io_bindings.proxy import Proxy
from io_bindings.testing import Provider
from sse_machine import RouteContract, StreamRejected
from sse_machine.testing import Turn
from tests.support import ANSWER, BASE_URL, BODY, CONTRACT, ROOT, SECRET, skip_unless


def table(contract=CONTRACT, header="[models.routeContractEOF]"):
    return (
        f'{header}\nmodel = "{contract.model}"\nbaseUrl = "{contract.base_url}"\n'
        f'identitySha256 = "{contract.identity_sha256}"\n'
    )


@pytest.fixture
def load(tmp_path):
    def load(**texts):
        for layer, text in texts.items():
            (tmp_path / layer).write_bytes(text if isinstance(text, bytes) else text.encode())
        return Settings.load(**{each: tmp_path / each for each in ("system", "user", "project")})

    return load


@pytest.mark.parametrize(
    "text",
    [
        table(),
        table(header="[[models.routeContractEOF]]"),
        "\ufeff\n" + table().replace("\n", "\r\n\r\n"),
        table().replace("baseUrl", "base_url").replace("models.", "Models."),
        table().replace(CONTRACT.identity_sha256, CONTRACT.identity_sha256.upper()),
        table().replace(BASE_URL, "HTTPS://Models.example/v1/"),
    ],
)
def test_the_system_file_enables_a_contract(load, text):
    settings = load(system=text)
    assert (settings.contracts, settings.refused) == ((CONTRACT,), ())


@pytest.mark.parametrize("layer", ["user", "project"])
def test_elsewhere_it_is_stripped_and_reported(load, layer):
    settings = load(**{layer: table()})
    assert settings.contracts == ()
    assert [(each.path.name, each.key) for each in settings.refused] == [
        (layer, "models.routeContractEOF")
    ]


@pytest.mark.parametrize("value", ["m", BASE_URL, CONTRACT.identity_sha256])
def test_an_empty_key_means_off(load, value):
    settings = load(system=table().replace(f'"{value}"', '""'))
    assert settings.contracts == settings.refused == ()


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (table().replace('"m"', '"n"'), "wrong digest"),
        (table().replace('"m"', "1"), "only the strings"),
        (table() + "enabled = false", "only the strings"),
        (table() + "[", "not valid TOML"),
        (table() + "a = " + "[" * 99_999, "not valid TOML"),
        (table().encode("utf-16"), "not UTF-8"),
        (table() + "#" * 2**20, "larger than"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_a_bad_system_file_leaves_contracts_off_and_says_so(load, text, reason, caplog):
    assert load(system=text).contracts == ()
    [record] = caplog.records
    assert record.levelname == "WARNING" and reason in record.message and "OFF" in record.message


def test_an_unreadable_system_file_does_too(load, tmp_path):
    (tmp_path / "system").mkdir()
    assert "cannot be read" in str(load().refused[0])


def test_the_sample_of_version_1_opens(load):
    settings = load(system=(ROOT / "tests/data/settings-v1.toml").read_bytes())
    assert ([each.model for each in settings.contracts], settings.refused) == (["m", "n"], ())


def test_clients_follow_the_system_file_and_validate_each_call_by_its_own_route(
    system_file, tmp_path, monkeypatch
):
    def states(**options):
        with Client(url, ssl_context=provider.ssl_context, **options) as client:
            other_model, other_url = {**BODY, "model": "sub"}, f"{url}/beta"
            verdicts = (
                client.call(BODY),
                client.call(other_model),
                client.call(BODY, base_url=other_url),
            )
        return [verdict.state for verdict in verdicts]

    monkeypatch.chdir(tmp_path)
    with Provider(Turn(ANSWER, marker=False), tls=True) as provider:
        text = table(RouteContract.for_route("m", url := provider.base_url))
        (tmp_path / "sse-machine.toml").write_text(text)
        assert states() == ["rejected"] * 3
        system_file.write_text(text)
        assert states() == ["released", "rejected", "rejected"]
        assert states(contracts=()) == ["rejected"] * 3
        system_file.write_text("")
        assert states() == ["rejected"] * 3


def test_the_command_shows_each_value_its_file_and_the_refusals(cli, system_file, tmp_path):
    system_file.write_text(f'model = "a"\nledger = "postgresql://me:{SECRET}@db/x"\n' + table())
    project = tmp_path / "sse-machine.toml"
    project.write_text(
        'model = "b"\nbaseUrl = "http://h"\nledger = "x"\ncolour = 1\n'
        "[timeouts]\nidle = 5\ntotal = -1"
    )
    result = cli("settings", "--json")
    shown = json.loads(result.stdout)
    assert shown["values"]["model"] == {"value": "b", "file": str(project)}
    assert shown["values"]["ledger"] == {"value": "postgresql://***@db/x", "file": str(system_file)}
    assert shown["values"]["baseUrl"] == {"value": None, "file": None}
    assert shown["values"]["timeouts.idle"]["value"] == 5
    refused = [each["key"] for each in shown["refused"]]
    assert (refused, result.exit_code) == (["baseUrl", "ledger", "colour", "timeouts.total"], 1)
    plain = cli("settings").stdout
    assert f"m at {BASE_URL}" in plain and "is not a setting" in plain and SECRET not in plain


@pytest.fixture
def linked_file(tmp_path):
    """`etc/settings.toml`, which leads through a symlink in `links` to `opt/app/settings.toml`."""
    for name in ("etc", "links", "opt/app"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "opt/app/settings.toml").write_text(table())
    (tmp_path / "links/current").symlink_to(tmp_path / "opt/app")
    (path := tmp_path / "etc/settings.toml").symlink_to("../links/current/settings.toml")
    return path


@pytest.mark.parametrize(
    ("name", "mode", "is_trusted"),
    [
        ("opt/app/settings.toml", 0o644, True),
        ("opt/app/settings.toml", 0o664, False),
        ("opt/app/settings.toml", 0o646, False),
        ("opt/app/settings.toml", 0o1666, False),
        *((name, 0o1777, True) for name in ("etc", "links", "opt", "opt/app")),
        *((name, 0o775, False) for name in ("etc", "links", "opt", "opt/app")),
    ],
)
def test_a_file_that_others_can_write_or_replace_enables_no_contract(
    linked_file, tmp_path, caplog, name, mode, is_trusted
):
    (tmp_path / name).chmod(mode)
    settings = Settings.load(system=linked_file)
    assert settings.contracts == ((CONTRACT,) if is_trusted else ())
    assert bool(settings.refused) == bool(settings.warnings) == (not is_trusted)
    assert (f"{name} has mode {mode:o}" in caplog.text) == (not is_trusted)


@pytest.mark.parametrize("name", ["opt/app/settings.toml", "opt", "links/current"])
def test_a_file_that_another_user_owns_enables_no_contract(linked_file, tmp_path, name):
    skip_unless(os.geteuid() == 0, "root")
    (tmp_path / "links").chmod(0o1777)
    os.lchown(tmp_path / name, 4711, -1)
    settings = Settings.load(system=linked_file)
    assert settings.contracts == () and "written by other users" in settings.refused[0].reason


def test_a_read_only_mount_is_not_writable(linked_file, tmp_path, monkeypatch):
    """Kubernetes mounts a ConfigMap read-only, in a directory with mode 777."""

    def statvfs(path):
        return SimpleNamespace(f_flag=os.ST_RDONLY * path.is_relative_to(tmp_path / "opt"))

    monkeypatch.setattr(os, "statvfs", statvfs)
    (tmp_path / "opt/app").chmod(0o777)
    linked_file.chmod(0o666)
    assert Settings.load(system=linked_file) == Settings((CONTRACT,), ())
    (tmp_path / "links").chmod(0o777)
    assert Settings.load(system=linked_file).contracts == ()


def test_a_symlink_loop_enables_no_contract(system_file):
    system_file.symlink_to(system_file)
    assert "cannot be read" in Settings.load().refused[0].reason


def test_a_file_that_is_removed_before_the_check_enables_no_contract(system_file, monkeypatch):
    monkeypatch.setattr(_settings, "_read_bytes", lambda _: table().encode())
    assert Settings.load().contracts == _settings.create_contract_source(None)() == ()


def test_a_running_program_follows_the_permissions(system_file, monkeypatch, caplog):
    monkeypatch.setattr(_settings, "_POLL_INTERVAL_SECONDS", 0)
    system_file.write_text(table())
    get_contracts, counts = _settings.create_contract_source(None), []
    for mode in (0o644, 0o666, 0o666, 0o644):
        system_file.chmod(mode)
        counts.append(len(get_contracts()))
    assert (counts, caplog.text.count("is OFF")) == ([1, 0, 0, 1], 1)


def test_the_command_says_why_a_contract_is_off(cli, system_file):
    system_file.write_text(table())
    system_file.chmod(0o666)
    result = cli("settings")
    assert (result.exit_code, f"{system_file} has mode 666" in result.stdout) == (1, True)
    assert len(json.loads(cli("settings", "--json").stdout)["warnings"]) == 1


@pytest.mark.parametrize("entry_point", ["client", "guard", "proxy"])
def test_a_running_program_follows_the_system_file(entry_point, system_file, monkeypatch, caplog):
    monkeypatch.setattr(_settings, "_POLL_INTERVAL_SECONDS", 0)
    body = {**BODY, "stream": True, "stream_options": {"include_usage": True}}

    async def through(app):
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
            return (await client.post("http://proxy/v1/chat/completions", json=body)).content

    def is_released():
        if entry_point == "client":
            return client.call(body).ok
        if entry_point == "proxy":
            return b"remove" in anyio.run(through, proxy)
        with suppress(StreamRejected):
            return b"remove" in guarded.post(f"{url}/chat/completions", json=body).content
        return False

    with Provider(Turn(ANSWER, marker=False, framing="length"), tls=True) as provider:
        url, trust = provider.base_url, provider.ssl_context
        contract, seen = table(RouteContract.for_route("m", url)), []
        proxy = Proxy(url.removesuffix("/v1"), ssl_context=trust)
        with Client(url, ssl_context=trust) as client, guard(httpx.Client(verify=trust)) as guarded:
            for text in ("", contract, "[broken", "[broken", contract, None):
                system_file.unlink() if text is None else system_file.write_text(text)
                seen.append(is_released())
        proxy._dispatcher.pool.close()
    assert seen == [False, True, False, False, True, False]
    assert caplog.text.count("not valid TOML") == 1


def test_a_contract_is_deleted_though_the_file_changed_as_it_was_read(system_file, monkeypatch):
    monkeypatch.setattr(_settings, "_POLL_INTERVAL_SECONDS", 0)
    read = _settings._read_bytes

    def read_and_then_edit(path):
        content = read(path)
        path.write_text(table())
        return content

    with monkeypatch.context() as patch:
        patch.setattr(_settings, "_read_bytes", read_and_then_edit)
        contracts = _settings.create_contract_source(None)
    system_file.unlink()
    assert contracts() == ()


@pytest.mark.parametrize(
    "location", ["me:{0}?{0}@db/x", "db/x?password={0}@{0}", "me:{0}@{0}@db/x"]
)
def test_the_command_hides_a_password_whatever_is_in_it(cli, system_file, location):
    system_file.write_text(f'ledger = "postgresql://{location.format(SECRET)}"')
    shown = cli("settings").stdout
    assert "postgresql://***" in shown and SECRET not in shown


def test_a_working_directory_that_is_gone_has_no_project_file(system_file, tmp_path, monkeypatch):
    system_file.write_text(table())
    (directory := tmp_path / "gone").mkdir()
    monkeypatch.chdir(directory)
    directory.rmdir()
    assert Settings.load() == Settings((CONTRACT,), ())
