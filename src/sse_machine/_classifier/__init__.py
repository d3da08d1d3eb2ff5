"""Classifies third-party requests as model calls, unsupported model calls, or unrelated."""
