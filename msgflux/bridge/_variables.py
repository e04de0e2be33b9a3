"""Sets a context variable for a block, and starts threads that have none."""

import threading
from collections.abc import Callable
from contextvars import Context, ContextVar, Token
from typing import Generic, TypeVar

T = TypeVar("T")


def restore(token: Token[T]) -> None:
    """Give a variable back the value that it had before it was set."""
    try:  # noqa: SIM105 - suppress() would cost every call
        token.var.reset(token)
    except ValueError:
        pass  # an abandoned coroutine is being closed from another context


def start_thread(name: str, function: Callable[[], object], *, daemon: bool = True) -> None:
    """Start one of msgflux's own threads. It keeps nothing of the request that first needed it."""
    Context().run(lambda: threading.Thread(target=function, name=name, daemon=daemon).start())


class setting(Generic[T]):
    """The variable has this value inside the `with` block."""

    __slots__ = ("_token", "_value", "_variable")

    def __init__(self, variable: ContextVar[T], value: T) -> None:
        self._variable, self._value = variable, value

    def __enter__(self) -> None:
        self._token = self._variable.set(self._value)

    def __exit__(self, *exc_info: object) -> None:
        restore(self._token)
