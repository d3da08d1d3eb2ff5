"""Finds out whether another user can change what a path refers to."""

import errno
import os
import stat
import sys
from pathlib import Path

_MAX_SYMLINKS = 40  # as on Linux
_WRITABLE_BY_OTHERS = stat.S_IWGRP | stat.S_IWOTH  # the group bits also reflect a POSIX ACL


def find_foreign_write_access(path: Path) -> str | None:
    """Describe how a user other than root and the current one can write or replace `path`.

    Every directory and symlink on the way to the file counts. Return `None` if nobody can, and on
    Windows, which has no such modes. Raise `OSError` if `path` cannot be resolved.
    """
    if sys.platform == "win32":
        return None
    current, *remaining = map(Path, path.absolute().parts)
    symlink_count = 0
    while remaining:
        entry = current / (name := remaining.pop(0))
        status = entry.lstat()
        is_replaceable = not name.is_absolute() and name.name != ".."
        if is_replaceable and (access := _describe_write_access(current, status)):
            return access
        if not stat.S_ISLNK(status.st_mode):
            current = entry
        elif (symlink_count := symlink_count + 1) > _MAX_SYMLINKS:
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
        else:
            remaining[:0] = map(Path, entry.readlink().parts)
    return _describe_write_access(current)


def _describe_write_access(path: Path, entry: os.stat_result | None = None) -> str | None:
    """Describe another user's access to the file `path`, or to `entry` in the directory `path`."""
    status, trusted_uids = path.stat(), (0, os.geteuid())
    # In a sticky directory, only an entry's owner can replace it.
    is_protected = entry and status.st_mode & stat.S_ISVTX and entry.st_uid in trusted_uids
    if status.st_uid not in trusted_uids:
        access = f"{path} is owned by uid {status.st_uid}"
    elif status.st_mode & _WRITABLE_BY_OTHERS and not is_protected:
        access = f"{path} has mode {stat.S_IMODE(status.st_mode):o}"
    else:
        return None
    return None if os.statvfs(path).f_flag & os.ST_RDONLY else access
