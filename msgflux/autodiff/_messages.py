"""Errors, and parts of errors, that several files raise."""

from msgflux.errors import GradientError
from msgflux.runtime.internal import current_call


def call_location() -> str:
    """Text such as `" in Linear at 'head'"`. It is empty if no call is being tracked."""
    call = current_call()
    if call is None:
        return ""
    return f" in {call.name} at {call.path!r}" if call.path else f" in {call.name}"


def untracked(what: str) -> GradientError:
    return GradientError(
        f"{what} was computed from a parameter outside any gradient tape, so its gradient would "
        "be lost. Compute it inside `with mf.Tape(grad=True):` (in a thread that was "
        "already running, through contextvars.copy_context().run). If it is meant as a constant, "
        "call detach() on it or compute it under mf.no_grad()."
    )


def not_linear(name: str) -> GradientError:
    return GradientError(
        f"Only a linear map can be transposed, but {name} is used in a way that is not linear. A "
        "jvp rule may add tangents, index or reshape them, and multiply them by primal values; a "
        "graph must be linearized first."
    )
