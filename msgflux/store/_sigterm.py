"""Two ways to act on SIGTERM first, and then let it do what it would have done. POSIX only.

`Trap` is for a process that has no handler, and `precede_handler` for one that has.
"""

import ctypes
import faulthandler
import fcntl
import os
import select
import signal
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

_libc = ctypes.PyDLL(None)
_libc.signal.argtypes = ctypes.c_int, ctypes.c_void_p
_Action = ctypes.c_void_p * 32  # room for any system's `struct sigaction`; the handler comes first
_DEFAULT = _Action()

Then = Callable[[Callable[[], object]], None]  # does its own work, and then calls what it is given


def _sigaction(new: Any = None) -> Any:
    """Return what the system does on SIGTERM, and change it if asked. Python is not told."""
    old = _Action()
    _libc.sigaction(signal.SIGTERM, new, old)
    return old


def _replace(expected: Any, new: Any) -> None:
    if _sigaction()[0] == expected[0] and (old := _sigaction(new))[0] != expected[0]:
        _sigaction(old)  # the main thread has just installed a handler


class Trap:
    """While it is set, a SIGTERM that would end the process at once is held back.

    A handler in Python would not do. Only the main thread can install or remove one, it does not
    run while that thread is in C, and programs that find it would take it for their own.
    `faulthandler` has one in C, which writes to a pipe. Then, whichever comes first:

    - The pipe raises SIGIO, whose handler stops the main thread.
    - Another thread finds that the trap is `sprung`.
    - If C code lets no thread run, an alarm ends the process.
    """

    def __init__(self, on_spring: Callable[[], None]) -> None:
        self._on_sigio = lambda number, frame: on_spring() if self.sprung() else None
        self._pipe: tuple[int, int] | None = None
        self._holding: Any = None
        self._masks: dict[int, set[int | signal.Signals]] = {}  # of the threads that are forking

    def can_connect(self) -> bool:
        return signal.getsignal(signal.SIGIO) == signal.SIG_DFL

    def connect(self) -> None:
        """Let it stop the main thread, which must be the caller."""
        if self.can_connect():
            signal.signal(signal.SIGIO, self._on_sigio)

    def set(self) -> None:
        # The first process of a container is not ended by a signal that it does not handle.
        if _sigaction()[0] != _DEFAULT[0] or os.getpid() == 1:
            return
        reader, _ = self._pipe or self._open()
        connected = signal.getsignal(signal.SIGIO) is self._on_sigio
        fcntl.fcntl(reader, fcntl.F_SETFL, os.O_ASYNC if connected else 0)
        _replace(_DEFAULT, self._holding)

    def clear(self) -> None:
        if self._pipe is not None:
            _replace(self._holding, _DEFAULT)

    def sprung(self) -> bool:
        if self._pipe is None:
            return False
        poll = select.poll()
        poll.register(self._pipe[0], select.POLLIN)
        return any(events & select.POLLIN for _, events in poll.poll(0))

    def end_process(self) -> None:
        _sigaction(_DEFAULT)
        os.kill(os.getpid(), signal.SIGTERM)

    def _open(self) -> tuple[int, int]:
        if self._holding is None:
            os.register_at_fork(
                before=self._block, after_in_parent=self._unblock, after_in_child=self._disown
            )
        reader, writer = pipe = os.pipe()
        os.set_blocking(writer, False)
        fcntl.fcntl(reader, fcntl.F_SETOWN, os.getpid())
        faulthandler.unregister(signal.SIGTERM)  # a forked child has its parent's
        # The handler that is chained to is given the signal's number, so this is `alarm(15)`.
        _libc.signal(signal.SIGTERM, _libc.alarm)
        faulthandler.register(signal.SIGTERM, writer, all_threads=False, chain=True)
        self._holding, self._pipe = _sigaction(), pipe
        return pipe

    def _block(self) -> None:
        """Until a new child has closed the pipe, a SIGTERM for it would end its parent."""
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        self._masks[threading.get_ident()] = mask

    def _unblock(self) -> None:
        if signal.SIGTERM not in self._masks.pop(threading.get_ident(), ()):
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])

    def _disown(self) -> None:
        self.clear()
        pipe, self._pipe = self._pipe, None
        self._unblock()
        for end in pipe or ():
            os.close(end)


class _Preceded:
    def __init__(self, handler: Callable[[int, FrameType | None], object], first: Then) -> None:
        self._handler, self._first = handler, first

    def __call__(self, number: int, frame: FrameType | None) -> None:
        self._first(lambda: self._handler(number, frame))

    def __getattr__(self, name: str) -> Any:
        """Libraries find uvicorn's server as the `__self__` of its handler."""
        return getattr(object.__getattribute__(self, "_handler"), name)


def new_handler() -> Callable[[int, FrameType | None], object] | None:
    """The application's handler, if it has one that nothing precedes yet."""
    handler = signal.getsignal(signal.SIGTERM)
    return handler if callable(handler) and not isinstance(handler, _Preceded) else None


def precede_handler(first: Then) -> None:
    """Put `first` before the application's handler. Only the main thread may call this."""
    if (handler := new_handler()) is not None:
        action = _sigaction()
        signal.signal(signal.SIGTERM, _Preceded(handler, first))
        _sigaction(action)  # keeps `siginterrupt`, by which gunicorn and asyncio spare system calls


class MainThreadCall:
    """Calls a function in the main thread: at once from there, and soon from any other."""

    def __init__(self, function: Callable[[], None]) -> None:
        self._function, self._pending = function, False
        self._callback = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(self._run)

    def __call__(self) -> None:
        if threading.current_thread() is threading.main_thread():
            self._function()
        elif not self._pending:
            self._pending = True
            if ctypes.pythonapi.Py_AddPendingCall(self._callback, None):
                self._pending = False

    def _run(self, _: object) -> int:
        self._pending = False
        self._function()
        return 0
