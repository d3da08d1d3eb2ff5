"""A second process on a run. Takes URL, LEDGER and CALLS, and prints the state of each call."""

import sys

from io_bindings import Client, Ledger, RunStopped

url, location, count = sys.argv[1:]
with Ledger(location) as ledger, Client(url, ledger=ledger, contracts=()) as client:
    try:
        for _ in range(int(count)):
            print(client.call({"model": "m"}, run_id="run").state, flush=True)
    except RunStopped:
        print("stopped")
