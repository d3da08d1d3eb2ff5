"""One call, with all its attempts: the retry loop, its commands, and where responses come from."""
