"""`mf.compile`: runs a function or a module as generated NumPy code, if that is shown to be safe.

`_compiled` is the module that users get. It asks `_cache` for the plan that fits a call, and on a
miss `_tracing` makes one. First `_check` follows all that the function can reach: `_bytecode` says
what its code reads and does, `_allowed` lists what may pass, and `_facts` keeps what was read, so
that a change is noticed. Then `_program` makes one operation of a trace: `_reverse` traces its
backward pass, `_passes` removes repeats, and `_source` writes both passes as Python.
"""

from msgflux.compiler._compiled import compile

__all__ = ["compile"]
