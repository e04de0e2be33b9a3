"""Writing a file so that a reader finds the old one or the new one, never a part."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` if the block ends without an error.

    A file that is replaced keeps its permissions, and a link keeps pointing at it. A process
    that is killed leaves a hidden `.tmp` file beside the target.
    """
    target = os.path.realpath(path)
    with atomic_create(target, _permissions(target), os.fspath(path)) as file:
        yield file
    with suppress(OSError):  # not every system can sync a folder
        _sync(os.path.dirname(target), os.O_RDONLY)


@contextmanager
def atomic_create(target: str, mode: int | None = None, shown: str = "") -> Iterator[BinaryIO]:
    """`atomic_write`, for a new name. After a power cut the file may be absent, but not torn."""
    folder, name = os.path.split(target)
    # The name is cut so that the longest one allowed still leaves room for the rest.
    temporary = os.path.join(folder, f".{name[:40]}.{os.urandom(8).hex()}.tmp")

    def create(name: str, flags: int) -> int:
        try:
            return os.open(name, flags, 0o666 if mode is None else mode)
        except OSError as error:  # the caller has never heard of the temporary name
            raise OSError(error.errno, error.strerror, shown or target) from None

    try:
        with open(temporary, "xb", opener=create) as file:
            if mode is not None:
                with suppress(OSError):  # some file systems have no permissions
                    os.chmod(temporary, mode)  # the umask may have taken some away
            yield file
        # Opened again, since a wrapper such as io.TextIOWrapper may have closed the file.
        _sync(temporary, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
        os.replace(temporary, target)
    except BaseException:
        with suppress(OSError):
            os.unlink(temporary)
        raise


def _permissions(target: str) -> int | None:
    try:
        mode = os.stat(target).st_mode
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(mode):
        code = errno.EISDIR if stat.S_ISDIR(mode) else errno.EINVAL
        raise OSError(code, "Only a regular file can be replaced", target)
    return mode & 0o777


def _sync(path: str, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
