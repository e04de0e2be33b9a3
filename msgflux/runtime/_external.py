"""What is known of a call that reaches outside the process."""

from dataclasses import dataclass
from typing import Literal

# Whether the call is safe to make twice: always, only with equal inputs, or never. A "wait" for a
# reply or a time binds a resume to its inputs too, but any flow module may repeat it.
Safety = Literal["idempotent", "if_equal", "effect", "wait"]
# What came of it outside. One that has not begun counts as failed, and one under way as in doubt.
Ending = Literal["failed", "in_doubt", "succeeded"]


@dataclass(slots=True)
class External:
    """It holds none of the call's values, so tapes and flow modules may keep it.

    Attributes:
        hooks: The qualified names of the hooks that changed or refused the call.
        keyed: Whether it was marked idempotent, but relies on an idempotency key for that.
    """

    safety: Safety
    ending: Ending = "failed"
    hooks: tuple[str, ...] = ()
    keyed: bool = False

    @property
    def had_effect(self) -> bool:
        """Whether it has had an effect, or may have."""
        return self.safety != "idempotent" and self.ending != "failed"
