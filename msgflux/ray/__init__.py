"""Modules on Ray actors. Calling one needs `pip install ray`; building or replaying it does not.

On the caller's side, `_remote` sends a `_snapshot` of the module to a `_pool` of actors, one
`_exchange` for each call, and `_entries` and `_gradient` bring back its entries and gradients. On
an actor, `_replica` runs `_forward` and `_backward`. `_wire` is what passes between the two.
`_contents` helps a snapshot to tell that it is out of date.
"""

from msgflux.ray._remote import Remote

__all__ = ["Remote"]
