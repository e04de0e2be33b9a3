"""The replicas of one `Remote`, from the caller's side. Ray places and restarts them."""

import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from msgflux.errors import ArgumentError, MissingDependencyError, ReplicaError
from msgflux.nn import Module
from msgflux.ray._failures import LOST_REPLICA, NEVER_STARTED, NONE_LEFT, Failure
from msgflux.ray._monitor import Monitor
from msgflux.ray._replica import Replica
from msgflux.ray._snapshot import Snapshot


def _running_ray() -> Any:
    """Ray, once it is known to be up. Almost any other call of its API would start it."""
    try:
        import ray  # late, since it is optional
    except ImportError as error:
        raise MissingDependencyError(
            "Remote needs Ray. Run `pip install ray`.", name="ray"
        ) from error
    if not ray.is_initialized():
        raise ReplicaError("Remote needs Ray, which has not been started. Call ray.init() first.")
    return ray


class ReplicaHandle:
    """One replica.

    Attributes:
        busy: How many calls it has.
        cancelling: The cancellations that it has yet to confirm, as one that hangs never does.
        holds: The key of the snapshot that it last answered with, or 0 since it last started.
        restart_probe: After it was lost, a probe that it answers once it has restarted.
        dead: Whether Ray has given up on it.
    """

    def __init__(self, actor: Any) -> None:
        self.actor = actor
        self.busy = 0
        self.cancelling: set[Any] = set()
        self.holds = 0
        self.restart_probe: Any = None
        self.dead = False

    def rank(self) -> tuple[bool, bool, int]:
        return self.dead, self.restart_probe is not None, self.busy + len(self.cancelling)

    def lose(self, *, for_good: bool) -> None:
        self.holds = 0
        self.dead |= for_good
        if self.restart_probe is None and not self.dead:
            self.restart_probe = self.actor.ping.options(max_task_retries=-1).remote()
            self.restart_probe.future().add_done_callback(self._back)

    def _back(self, probe: Any) -> None:
        self.dead |= probe.exception() is not None
        self.restart_probe = None


class Pool:
    """A set of actors on one cluster, and the newest snapshot for them."""

    def __init__(self, name: str, size: int, options: Mapping[str, Any]) -> None:
        self.ray = ray = _running_ray()
        self._runtime = ray.get_runtime_context()
        self._node = self._runtime.get_node_id()
        self.monitor = Monitor()
        self._replicas: list[ReplicaHandle] = []
        self._snapshot: Snapshot | None = None
        self._lock = threading.RLock()
        try:
            make = ray.remote(Replica).options(**{"max_restarts": -1, **options})
            for _ in range(size):
                self._replicas.append(ReplicaHandle(make.remote()))
        except (TypeError, ValueError) as error:
            self.close()
            raise ArgumentError(
                f"Ray refuses a Remote's actor options ({', '.join(options)}), which each replica "
                f"gets alike. Correct or remove them. Ray says: {error}"
            ) from error
        self.monitor.start(
            ray, name, [replica.actor.ping.remote().future() for replica in self._replicas]
        )

    def is_open(self) -> bool:
        """False once closed, or once Ray has been shut down, even if it was started again."""
        is_up = not self.monitor.ended and self.ray.is_initialized()
        return bool(is_up and self._runtime.get_node_id() == self._node)

    def snapshot(self, step: Module, name: str) -> Snapshot:
        with self._lock:
            if self._snapshot is None or not self._snapshot.serves(step):
                self._snapshot = Snapshot(self.ray, step, name)
            return self._snapshot

    def take(self) -> ReplicaHandle:
        """The least busy replica, to be given back."""
        with self._lock:
            replica = min(self._replicas, key=ReplicaHandle.rank)
            replica.busy += 1
            return replica

    def give_back(self, replica: ReplicaHandle) -> None:
        with self._lock:
            replica.busy -= 1

    def cancel(self, replica: ReplicaHandle, name: int, pending: Any) -> None:
        """A blocking step runs on, unseen, so its replica becomes the last choice among equals."""
        with self._lock:
            self._replicas = [*(one for one in self._replicas if one is not replica), replica]
        if not self.is_open():
            return
        if pending is not None:
            self.ray.cancel(pending)
        # Ray drops some cancellations that meet a call as it starts, and a stream outlasts a call.
        with suppress(self.ray.exceptions.RayError):
            replica.cancelling.add(receipt := replica.actor.abandon.remote(name).future())
            receipt.add_done_callback(replica.cancelling.discard)

    def note(self, replica: ReplicaHandle, failure: Failure, *, died: bool) -> Failure:
        """Take in what a failure tells of its replica, and judge it by those that are left."""
        with self._lock:
            if failure in NEVER_STARTED:
                replica.lose(for_good=True)
                # The others have the same options, so count only on one that has answered.
                return failure._replace(retryable=any(one.holds for one in self._replicas))
            if failure is LOST_REPLICA:
                replica.lose(for_good=died)
                if all(one.dead for one in self._replicas):
                    return NONE_LEFT
            return failure

    def close(self) -> None:
        was_open = self.is_open()
        self.monitor.end()
        if was_open:
            for replica in self._replicas:
                self.ray.kill(replica.actor)
