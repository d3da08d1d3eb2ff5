import pytest

from io_bindings import Client, Toolbox
from io_bindings._cli import serve
from sse_machine._dialects import NAMES, find_dialect


@pytest.mark.parametrize("dialect", NAMES)
def test_serve_sees_a_tools_result_in_every_dialect(cli, monkeypatch, dialect):
    generated, verdicts, requests = [], [], find_dialect(dialect).requests

    def print_line(line):
        generated.append(line)
        if line.startswith("Serving at"):
            body = requests.prompt("Hi")
            with Client(line.split()[-1], dialect=dialect, model="m") as client:
                verdicts.append(client.call(body, streamed=False))
                body[requests.input_key] += Toolbox().run(verdicts[0])
                verdicts.append(client.call(body))
            raise KeyboardInterrupt

    monkeypatch.setattr(serve, "print_line", print_line)
    assert cli("serve", "--port", 0).exit_code == 0
    assert (verdicts[0].completion_basis, verdicts[1].text) == ("whole_document", "Done.")
    assert ["ran a tool" in line for line in generated] == [False, False, True]
