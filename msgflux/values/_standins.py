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

    Each field also reads as an attribute, such as `record.text`, unless it is named `type` or
    `fields`.

    Attributes:
        type: The class, as `module:name`.
        fields: Its fields by name. An enum member has `name` and `value`.
    """

    type: str
    fields: dict[str, Any]

    def __getattribute__(self, name: str) -> Any:
        # Not __getattr__, which a tuple's `count` and `index` would never reach.
        if name in self[1] and name not in vars(Record) and not name.startswith("__"):
            return self[1][name]
        return tuple.__getattribute__(self, name)

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in self.fields.items())
        return f"{self.type.rpartition(':')[2].rpartition('.')[2]}({fields})"
