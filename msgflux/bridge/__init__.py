"""Threads, loops and permits."""

from msgflux.bridge._slots import set_thread_limit
from msgflux.bridge._thread_calls import cancelled

__all__ = ["cancelled", "set_thread_limit"]
