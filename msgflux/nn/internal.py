"""What other packages use of `nn`, and users do not."""

from msgflux.nn._paths import Route, path_of, route_of
from msgflux.nn._tree import BOOKKEEPING, members_of
from msgflux.nn.flow._base import Flow, Shared, Wrapper, call_step
from msgflux.nn.flow._lambda import as_module
from msgflux.nn.flow._tasks import Tasks
from msgflux.nn.functional._activations import rectifier, zero_where_off
from msgflux.nn.functional._cross_entropy import (
    FEW_CLASSES,
    FEW_ROWS,
    Options,
    gradient,
    targets,
    total,
)
from msgflux.nn.layers._linear import SMALL, affine

__all__ = [
    "BOOKKEEPING",
    "FEW_CLASSES",
    "FEW_ROWS",
    "SMALL",
    "Flow",
    "Options",
    "Route",
    "Shared",
    "Tasks",
    "Wrapper",
    "affine",
    "as_module",
    "call_step",
    "gradient",
    "members_of",
    "path_of",
    "rectifier",
    "route_of",
    "targets",
    "total",
    "zero_where_off",
]
