"""How memory and time grow with a stream, and the time to import."""

import subprocess
import sys
import time
import tracemalloc
from collections.abc import Iterator

from sse_machine import StreamMachine

from .harness import measured
from .streams import chat, tokens

_GROWTHS = [
    ("event", 8 * 2**20 // 10, "one event of 8 MiB, over that for a tenth of the size"),
    ("events", 5000, "50,000 text events, over that for a tenth of them"),
    ("arguments", 5000, "50,000 argument fragments, over that for a tenth of them"),
]


def _measure_retained_bytes(work) -> int:
    tracemalloc.start()
    kept = work()
    retained = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    del kept
    return retained


def _fed(reads) -> StreamMachine:
    machine = StreamMachine()
    for read in reads:
        machine.feed(read)
    return machine


def _seconds_to_read(what: str, size: int) -> float:
    text, arguments = {
        "events": lambda: (tokens(size), []),
        "arguments": lambda: ([], tokens(size)),
        "event": lambda: (["x" * size], []),
    }[what]()
    stream = chat([], text, arguments)
    reads = stream.reads(16 * 1024)
    _fed(chat([], ["a"], []).events)  # loads the dialect
    started = time.process_time()
    verdict = _fed(reads).verdict
    seconds = time.process_time() - started
    if (verdict.text, verdict.tool_calls[0].raw_arguments) != stream.output[1:]:
        raise RuntimeError("the machine read the wrong output")
    return seconds


def _measure_min_seconds(commands: list[list[str]], runs: int) -> list[float]:
    """Each command's minimum over interleaved runs, since noise only ever adds time.

    Each run is a process of its own. In one process a small stream would reuse the memory that a
    large one had freed, and only the large one would pay for fresh pages.
    """
    results = [
        [float(subprocess.check_output([sys.executable, *command])) for command in commands]
        for _ in range(runs)
    ]
    return [min(each) for each in zip(*results, strict=True)]


def rows(share: float) -> Iterator[str]:
    _fed([])  # loads the dialect
    idle = _measure_retained_bytes(lambda: [StreamMachine() for _ in range(1000)]) / 1000
    yield measured("An idle machine", idle / 1024, "KiB")
    stream = chat([], tokens(int(100_000 * share)), [])
    retained = _measure_retained_bytes(lambda: _fed(stream.events[:-1])) / len(
        stream.output[1].encode()
    )
    read = sum(map(len, stream.events)) / 1e6
    yield measured(f"Memory after {read:.0f} MB read, over the text kept", retained, "times")

    runs = max(1, int(5 * share))
    for what, size, label in _GROWTHS if share == 1 else _GROWTHS[:1]:
        sizes = [str(int(size * share) * scale) for scale in (1, 10)]
        small, large = _measure_min_seconds([["-m", __name__, what, each] for each in sizes], runs)
        yield measured(f"Time for {label}", large / small, "times")
    program = "import time; t = time.process_time(); {}; print(time.process_time() - t)"
    peer = "openai" if share == 1 else "json"  # a quick run cannot afford the SDK twice
    # The package imports lazily, so only its first use loads the parser.
    statements = ("import sse_machine; sse_machine.StreamMachine()", f"import {peer}")
    commands = [["-c", program.format(statement)] for statement in statements]
    ours, theirs = _measure_min_seconds(commands, runs)
    yield measured(
        f"Importing and a first `StreamMachine`, over `import {peer}`", ours / theirs, "times"
    )


if __name__ == "__main__":
    print(_seconds_to_read(sys.argv[1], int(sys.argv[2])))
