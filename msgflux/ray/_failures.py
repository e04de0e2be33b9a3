"""What each of Ray's errors means to a caller: its cause, its fix, and whether to try again."""

from typing import Any, NamedTuple

from msgflux.errors import ReplicaError


class Failure(NamedTuple):
    """A kind of failure.

    Attributes:
        text: The cause and the fix, with `{}` for the step's name.
        retryable: Whether another attempt may succeed, as long as a replica is left.
        in_doubt: Whether a call that had been sent may have run.
    """

    text: str
    retryable: bool = False
    in_doubt: bool = False

    def error(self, name: str, detail: str, *, in_doubt: bool = False) -> ReplicaError:
        return ReplicaError(f"{self.text.format(name)} {detail}", self.retryable, in_doubt)


LOST_REPLICA = Failure(
    "A replica of {} was lost in mid-call, so the call may or may not have had its effects. If it "
    "is safe to repeat, mark its external calls idempotent and put nn.Retry around the Remote.",
    retryable=True,
    in_doubt=True,
)
NONE_LEFT = Failure(
    "No replica of {} is left, and Ray will not restart any. Check the actor options, such as "
    "max_restarts, or close() it to start anew."
)
LOST_WEIGHTS = Failure(
    "Ray's object store lost the weights of {}, so the call did not run. The next call stores them "
    "again: put nn.Retry around the Remote.",
    retryable=True,
)
_NO_ENVIRONMENT = Failure(
    "A replica of {} cannot start, because its runtime_env cannot be set up. Correct that option."
)
_NO_PLACE = Failure(
    "A replica of {} cannot start, because no node fits its actor options. Check its "
    "scheduling_strategy, and that the node or the placement group still exists."
)
_NO_CODE = Failure(
    "A replica of {} failed while it was starting. Install msgflux and what it needs on every "
    "node, or send them with Ray's runtime_env."
)
NEVER_STARTED = _NO_ENVIRONMENT, _NO_PLACE, _NO_CODE
_NO_ROOM = Failure(
    "Ray's object store has no room for the weights, the arguments or the result of {}. Give Ray "
    "more object_store_memory or disk, or send less at a time.",
    in_doubt=True,
)
_OTHER = Failure(
    "Ray could not carry out a call of {}. Look in Ray's logs for the cause.", in_doubt=True
)


def failure_of(error: Any) -> Failure:
    """The kind of a `RayError`. The step's own errors never get here: they come as replies."""
    from ray import exceptions as ray  # late, since it is optional

    if isinstance(error, ray.RayTaskError):  # raised on the replica, around the step
        if isinstance(error.cause, ray.ObjectLostError):
            return LOST_WEIGHTS
        error = error.cause
    match error:
        case ray.RuntimeEnvSetupError():
            return _NO_ENVIRONMENT
        case ray.ActorUnschedulableError() | ray.ActorPlacementGroupRemoved():
            return _NO_PLACE
        case ray.RayActorError(actor_init_failed=True):
            return _NO_CODE
        case (
            ray.RayActorError()
            | ray.WorkerCrashedError()
            | ray.NodeDiedError()
            | ray.OutOfMemoryError()
            | ray.ObjectLostError()  # the reply, with the node that held it
        ):
            return LOST_REPLICA
        case ray.ObjectStoreFullError() | ray.OutOfDiskError():
            return _NO_ROOM
    return _OTHER
