"""The guard's I/O: one guarded call, and an adapter for each HTTP library that it works under.

No HTTP library is imported here. An adapter uses the one that the program has already loaded.
"""
