"""The replicas of one `Remote`, from the caller's side. Ray places and restarts them."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from msgflux.errors import ArgumentError, MissingDependencyError, ReplicaError
from msgflux.nn import Module
from msgflux.ray._failures import LOST_REPLICA, NEVER_STARTED, NONE_LEFT, Failure
from msgflux.ray._replica import Replica
from msgflux.ray._snapshot import Snapshot
from msgflux.ray._watch import Watch


def _running_ray() -> Any:
    """Ray, once it is known to be up. Almost any other call of its API would start it."""
    try:
        import ray
    except ImportError as error:
        raise MissingDependencyError(
            "Remote needs Ray. Run `pip install ray`.", name="ray"
        ) from error
    if not ray.is_initialized():
        raise ReplicaError("Remote needs Ray, which has not been started. Call ray.init() first.")
    return ray


class Seat:
    """One replica.

    Attributes:
        busy: How many calls it has.
        cancelling: The cancellations that it has yet to confirm, as one that hangs never does.
        holds: The key of the snapshot that it last answered with, or 0 since it last started.
        comeback: After it was lost, a probe that it answers once it has restarted.
        dead: Whether Ray has given up on it.
    """

    def __init__(self, actor: Any) -> None:
        self.actor = actor
        self.busy = 0
        self.cancelling: set[Any] = set()
        self.holds = 0
        self.comeback: Any = None
        self.dead = False

    def rank(self) -> tuple[bool, bool, int]:
        return self.dead, self.comeback is not None, self.busy + len(self.cancelling)

    def lose(self, *, for_good: bool) -> None:
        self.holds = 0
        self.dead |= for_good
        if self.comeback is None and not self.dead:
            self.comeback = self.actor.ping.options(max_task_retries=-1).remote()
            self.comeback.future().add_done_callback(self._back)

    def _back(self, probe: Any) -> None:
        self.dead |= probe.exception() is not None
        self.comeback = None


class Pool:
    """A set of actors on one cluster, and the newest snapshot for them."""

    def __init__(self, name: str, size: int, options: Mapping[str, Any]) -> None:
        self.ray = ray = _running_ray()
        self._runtime = ray.get_runtime_context()
        self._node = self._runtime.get_node_id()
        self.watch = Watch()
        self._seats: list[Seat] = []
        self._snapshot: Snapshot | None = None
        self._lock = threading.RLock()
        try:
            make = ray.remote(Replica).options(**{"max_restarts": -1, **options})
            for _ in range(size):
                self._seats.append(Seat(make.remote()))
        except (TypeError, ValueError) as error:
            self.close()
            raise ArgumentError(
                f"Ray refuses a Remote's actor options ({', '.join(options)}), which each replica "
                f"gets alike. Mend or remove them. Ray says: {error}"
            ) from error
        self.watch.start(ray, name, [seat.actor.ping.remote().future() for seat in self._seats])

    def is_open(self) -> bool:
        """False once closed, or once Ray has been shut down, even if it was started again."""
        is_up = not self.watch.ended and self.ray.is_initialized()
        return bool(is_up and self._runtime.get_node_id() == self._node)

    def snapshot(self, step: Module, name: str) -> Snapshot:
        with self._lock:
            if self._snapshot is None or not self._snapshot.serves(step):
                self._snapshot = Snapshot(self.ray, step, name)
            return self._snapshot

    def take(self) -> Seat:
        """The least busy replica, to be given back."""
        with self._lock:
            seat = min(self._seats, key=Seat.rank)
            seat.busy += 1
            return seat

    def give_back(self, seat: Seat) -> None:
        with self._lock:
            seat.busy -= 1

    def cancel(self, seat: Seat, name: int, pending: Any) -> None:
        """A blocking step runs on, unseen, so its replica becomes the last choice among equals."""
        with self._lock:
            self._seats = [*(one for one in self._seats if one is not seat), seat]
        if not self.is_open():
            return
        if pending is not None:
            self.ray.cancel(pending)
        # Ray drops some cancellations that meet a call as it starts, and a stream outlasts a call.
        with suppress(self.ray.exceptions.RayError):
            seat.cancelling.add(receipt := seat.actor.abandon.remote(name).future())
            receipt.add_done_callback(seat.cancelling.discard)

    def note(self, seat: Seat, failure: Failure, *, died: bool) -> Failure:
        """Take in what a failure tells of its replica, and judge it by those that are left."""
        with self._lock:
            if failure in NEVER_STARTED:
                seat.lose(for_good=True)
                # The others have the same options, so count only on one that has answered.
                return failure._replace(retryable=any(one.holds for one in self._seats))
            if failure is LOST_REPLICA:
                seat.lose(for_good=died)
                if all(one.dead for one in self._seats):
                    return NONE_LEFT
            return failure

    def close(self) -> None:
        was_open = self.is_open()
        self.watch.end()
        if was_open:
            for seat in self._seats:
                self.ray.kill(seat.actor)
