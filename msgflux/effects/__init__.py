"""What keeps an effect from happening twice in a run. It knows of calls, but not of modules.

Each external call tells the `_enclosures` around it that it begins. Some of those are `_attempts`
of a `Retry`, a `Fallback` or a `Race`, which may refuse it. `_doubt` says whether a call that
raised may have had its effect anyway, `_elsewhere` covers calls that are made in another context
or process, and `_idempotency` gives the keys by which a service can drop a repeat. `_likeness` says
which calls are the same.
"""

from msgflux.effects._idempotency import idempotency_key

__all__ = ["idempotency_key"]
