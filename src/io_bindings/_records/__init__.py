"""What is kept about each call: the ledger, the log and telemetry. None of it holds content.

`recorder.CallRecorder` is the entry point for the clients, the guard and the proxy.
"""
