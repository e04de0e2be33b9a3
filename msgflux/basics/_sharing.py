"""Who may read a file that holds users' data: its owner, and the group of a shared folder."""

import os
import stat
import sys
from contextlib import suppress

# A new file's group gets only the right to execute, which is harmless. If the umask lets that
# through, and the file can be given to the right group, `share` trades it for the right to read.
OWNER_ONLY, TO_BE_SHARED = 0o600, 0o610


def shared_group(folder: str) -> int | None:
    """The group that someone has set a folder up to share with, if any.

    Its mode alone does not tell: a umask of 002 makes every folder writable by its owner's group.
    """
    if sys.platform == "win32":
        return None
    status = os.stat(folder)
    group, others = status.st_mode >> 3 & 0o7, status.st_mode & 0o7
    setgid = group and status.st_mode & stat.S_ISGID
    if setgid or (group & ~others and status.st_gid not in _own_groups(status.st_uid)):
        return status.st_gid
    return None


def share(descriptor: int, group: int) -> None:
    """Let a group read a file that was made `TO_BE_SHARED`."""
    with suppress(OSError):  # some file systems have no permissions
        status = os.fstat(descriptor)
        owners = status.st_mode & stat.S_IRWXU
        try:
            if status.st_gid != group:
                os.fchown(descriptor, -1, group)
            readers = stat.S_IRGRP if status.st_mode & stat.S_IXGRP else 0
        except OSError:  # the user is no member of it
            readers = 0
        os.fchmod(descriptor, owners | readers)


def make_private_folder(path: str) -> None:
    """Make a folder if there is none. It is shared only if its parent is."""
    if os.path.isdir(path):
        return
    os.makedirs(parent := os.path.dirname(path), exist_ok=True)
    group = shared_group(parent)
    os.makedirs(path, 0o700 if group is None else 0o770, exist_ok=True)
    if group is not None and os.stat(path).st_gid != group:
        try:
            os.chown(path, -1, group)
        except OSError:
            os.chmod(path, 0o700)


def make_subfolder(parent: str, name: str) -> str:
    """`make_private_folder`, for one in which all may write who may in a shared parent."""
    if not os.path.isdir(path := os.path.join(parent, name)):
        make_private_folder(path)
        with suppress(OSError):  # another user may just have made it
            if os.stat(path).st_gid == shared_group(parent):
                os.chmod(path, os.stat(parent).st_mode & (stat.S_ISGID | 0o770))
    return path


def _own_groups(user: int) -> set[int]:
    """The groups that a user's folders have when no one has chosen one."""
    import pwd

    groups = {os.getegid()} if user == os.geteuid() else set()
    try:
        return groups | {pwd.getpwuid(user).pw_gid}
    except KeyError:  # a container's user may have no entry
        return groups | {user}
