"""What other packages use of `nn`, and users do not."""

from msgflux.nn._parameter import adopt
from msgflux.nn._paths import Route, path_of, route_of
from msgflux.nn._tree import BOOKKEEPING, members_of
from msgflux.nn.flow._base import Flow, Shared, Wrapper, call_step
from msgflux.nn.flow._lambda import as_module
from msgflux.nn.flow._tasks import Tasks

__all__ = [
    "BOOKKEEPING",
    "Flow",
    "Route",
    "Shared",
    "Tasks",
    "Wrapper",
    "adopt",
    "as_module",
    "call_step",
    "members_of",
    "path_of",
    "route_of",
]
