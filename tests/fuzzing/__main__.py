"""Coverage-guided fuzzing: `python -m tests.fuzzing TARGET DIRECTORY`. Exits with 1 on a
failure."""

import argparse
import logging
import sys
from pathlib import Path

from tests.fuzzing.fuzzer import Fuzzer
from tests.fuzzing.targets import TARGETS

parser = argparse.ArgumentParser(prog="python -m tests.fuzzing", description=__doc__)
parser.add_argument("target", choices=TARGETS)
parser.add_argument("directory", type=Path, help="for the corpus and the minimized failures")
parser.add_argument("--seconds", type=float, default=600, help="0 only replays the directory")
parser.add_argument("--seed", type=int, default=0)
arguments = parser.parse_args()

logging.disable()
target, build_seeds = TARGETS[arguments.target]
fuzzer = Fuzzer(target, arguments.directory, arguments.seed)
fuzzer.run(build_seeds(), arguments.seconds)
sys.exit(bool(fuzzer.failures))
