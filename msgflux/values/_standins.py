"""What a tape gives back in place of a value that it could not keep or cannot rebuild."""

from typing import Any, NamedTuple


class Missing(NamedTuple):
    """A value that was not recorded.

    Attributes:
        type: The name of its class.
        reason: Why not.
    """

    type: str
    reason: str

    def __repr__(self) -> str:
        return f"<missing {self.type}: {self.reason}>"


class Record(NamedTuple):
    """A model, dataclass, named tuple or enum member whose class the tape does not have.

    Attributes:
        type: The class, as `module:name`.
        fields: Its fields by name. An enum member has `name` and `value`.
    """

    type: str
    fields: dict[str, Any]

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in self.fields.items())
        return f"{self.type.rpartition(':')[2].rpartition('.')[2]}({fields})"
