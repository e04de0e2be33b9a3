"""`mf.compile`: runs a function or a module as generated NumPy code.

`_compiled` is the module that users get. It asks `_cache` for the program that fits a call's
arguments, and on a miss traces the function. `_guards`, `_tracing` and `_streams` find what else
the trace read, so that a change is noticed. `_program` makes one operation of a trace: `_reverse`
traces its backward pass, `_passes` removes repeats, and `_source` writes both passes as Python.
"""

from msgflux.compiler._compiled import compile

__all__ = ["compile"]
