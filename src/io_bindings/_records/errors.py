"""The ledger's exceptions. Their text never holds a database's address or password."""


class LedgerError(Exception):
    """The ledger cannot be opened, read or written."""


class RunStopped(Exception):
    """The call was not sent: its run is stopped, or the ledger could not number it."""


class NotNumbered(RunStopped):
    """The ledger could not number the call. No run is stopped, so a later call may work."""


class LedgerBusy(LedgerError):
    """Another connection holds SQLite's lock. Nothing was written, so it is safe to try again."""


class MigrationPending(LedgerBusy):
    """The schema is out of date, and another connection holds the lock that migrating it takes."""


class RowRefused(LedgerError):
    """One write is invalid, so the others of its transaction may succeed without it."""
