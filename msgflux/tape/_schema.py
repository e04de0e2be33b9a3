"""The lines of a tape file, as they are checked. docs/reference/tape-files.md has them."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StrictBool, StrictInt, StrictStr

Natural = Annotated[StrictInt, Field(ge=0, lt=2**63)]
SpecRow = tuple[StrictStr, StrictStr, tuple[Natural, ...] | None, StrictStr | None]


class _Line(BaseModel):
    # Unknown fields are passed over, so that a field can be added without a new version.
    model_config = ConfigDict(extra="ignore")


class Header(_Line):
    id: StrictStr
    entries: Natural
    dropped: Natural
    values: StrictBool
    metadata: dict[str, Any]


class Error(_Line):
    type: StrictStr
    message: StrictStr | None
    frames: tuple[StrictStr, ...]


class Values(_Line):
    args: list[Any]
    kwargs: list[tuple[StrictStr, Any]]
    output: Any = None
    error: Any = None
    events: list[tuple[Natural, StrictStr, Any]] = []


class EntryLine(_Line):
    id: Natural
    parent_id: Natural | None
    module_id: Natural | None
    name: StrictStr
    path: StrictStr
    status: Literal["running", "ok", "error", "cancelled"]
    start_ns: Natural
    duration_ns: Natural
    inputs: tuple[SpecRow, ...]
    outputs: tuple[SpecRow, ...]
    role: Literal["external", "wrapper"] | None = None
    params: tuple[StrictStr, ...] = ()
    error: Error | None = None
    attributes: dict[str, Any] = {}
    grad_norm: Annotated[float, Field(strict=True)] | Literal["inf", "nan"] | None = None
    backward_ns: Natural | None = None
    values: Values | None = None
