"""The lines of a tape file, as they are checked. docs/reference/tape-files.md has them."""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, StrictBool, StrictInt, StrictStr, ValidationError

from msgflux.basics.internal import printable
from msgflux.errors import TapeError
from msgflux.records._entry import Fate
from msgflux.runtime.internal import Ending, PositionKind, Safety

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
    trimmed: Natural = 0
    resumed: Natural = 0
    redacted_keys: tuple[StrictStr, ...] = ()
    redacted_patterns: StrictBool = False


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
    changed: list[tuple[Natural | StrictStr, Any]] = []
    settings: Any = None
    metadata: dict[str, Any] | None = None


class ExternalField(_Line):
    safety: Safety
    ending: Ending
    hooks: tuple[StrictStr, ...] = ()
    keyed: StrictBool = False


class DecisionsField(_Line):
    attempts: Natural | None = None
    winner: Natural | None = None
    failed: Natural | StrictStr | None = None
    committed: Natural | None = None
    expired: StrictBool | None = None
    refused: StrictBool | None = None
    batch_size: Natural | None = None
    lost: StrictBool | None = None


class EntryLine(_Line):
    id: Natural
    parent_id: Natural | None
    module_id: Natural | None
    name: StrictStr
    path: StrictStr
    status: Literal["running", "ok", "error", "cancelled", "waiting"]
    start_ns: Natural
    duration_ns: Natural
    inputs: tuple[SpecRow, ...]
    outputs: tuple[SpecRow, ...]
    role: Literal["external", "wrapper"] | None = None
    key: StrictStr | None = None
    decisions: DecisionsField | None = None
    position: PositionKind | None = None
    after_failure: StrictBool = False
    outlived: StrictBool = False
    key_seed: StrictStr | None = None
    external: ExternalField | None = None
    fate: Fate | None = None
    replayed: StrictBool = False
    partial: StrictBool = False
    params: tuple[StrictStr, ...] = ()
    error: Error | None = None
    attributes: dict[str, Any] = {}
    grad_norm: Annotated[float, Field(strict=True)] | Literal["inf", "nan"] | None = None
    backward_ns: Natural | None = None
    values: Values | None = None


M = TypeVar("M", bound=BaseModel)


def checked(model: type[M], fields: Any) -> M:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        name = printable(".".join(map(str, first["loc"])))[:100] or "the line"
        raise TapeError(f"{name} is damaged ({first['msg']}). Copy the file again.") from None
