"""Writing a file so that a reader finds the old one or the new one, never a part."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from msgflux.basics._sharing import OWNER_ONLY, TO_BE_SHARED, share, shared_group

_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)


@contextmanager
def atomic_write(path: str | os.PathLike[str], *, private: bool = False) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` if the block ends without an error.

    A file that is replaced keeps its permissions, and a link keeps pointing at it. A process
    that is killed leaves a hidden `.tmp` file beside the target.

    Args:
        path: Where the file goes.
        private: Keep it from other users, even if the old file was open to them. The group of a
            shared folder may still read it, unless the old file or the umask forbids that.
    """
    target = os.path.realpath(path)
    with (
        _staged(target, _permissions(target), private, os.fspath(path)) as descriptor,
        open(descriptor, "wb", closefd=False) as file,
    ):
        yield file
    with suppress(OSError):  # not every system can sync a folder
        _sync_folder(os.path.dirname(target))


def atomic_create(target: str, data: bytes) -> None:
    """Write a private file of a new name. After a power cut it may be absent, but not torn.

    It makes few system calls, since after each a thread must win the interpreter back.
    """
    with _staged(target, None, True, target) as descriptor:
        rest = memoryview(data)
        while rest:
            rest = rest[os.write(descriptor, rest) :]


def create_private(path: str) -> None:
    """Make an empty file for another library to fill, unless there is one."""
    with suppress(FileExistsError):
        os.close(_open_private(path, None))


@contextmanager
def _staged(target: str, old_mode: int | None, private: bool, shown: str) -> Iterator[int]:
    """The descriptor of a hidden file, which is synced and renamed when the block has ended."""
    folder, name = os.path.split(target)
    # The name is cut so that the longest one allowed still leaves room for the rest.
    temporary = os.path.join(folder, f".{name[:40]}.{os.urandom(8).hex()}.tmp")
    try:
        try:
            descriptor = (_open_private if private else _open_as_before)(temporary, old_mode)
        except OSError as error:  # the caller has never heard of the temporary name
            raise OSError(error.errno, error.strerror, shown) from None
        try:
            yield descriptor
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
        os.replace(temporary, target)
    except BaseException:
        with suppress(OSError):
            os.unlink(temporary)
        raise


def _open_as_before(path: str, old_mode: int | None) -> int:
    descriptor = os.open(path, _CREATE, 0o666 if old_mode is None else old_mode)
    if old_mode is not None:
        with suppress(OSError):  # some file systems have no permissions
            os.chmod(path, old_mode)  # the umask may have taken some away
    return descriptor


def _open_private(path: str, old_mode: int | None) -> int:
    closed = old_mode is not None and not old_mode & stat.S_IRGRP
    group = None if closed else shared_group(os.path.dirname(path))
    if group is None:
        return os.open(path, _CREATE, OWNER_ONLY)
    share(descriptor := os.open(path, _CREATE, TO_BE_SHARED), group)
    return descriptor


def _permissions(target: str) -> int | None:
    try:
        mode = os.stat(target).st_mode
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(mode):
        code = errno.EISDIR if stat.S_ISDIR(mode) else errno.EINVAL
        raise OSError(code, "Only a regular file can be replaced", target)
    return mode & 0o777


def _sync_folder(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
