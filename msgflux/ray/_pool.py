"""The replicas of one `Remote`, from the caller's side. Ray places and restarts them."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from msgflux.errors import MissingDependencyError, ReplicaError
from msgflux.nn._module import Module
from msgflux.ray._replica import Replica
from msgflux.ray._snapshot import Snapshot
from msgflux.ray._wire import NO_STREAM, NO_WEIGHTS
from msgflux.runtime._loops import Signal


def running_ray() -> Any:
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
        holds: The key of the snapshot that it last answered with.
        comeback: After it was lost, a probe that it answers once it has restarted.
        dead: Whether Ray has given up on it.
    """

    def __init__(self, actor: Any) -> None:
        self.actor = actor
        self.busy = 0
        self.holds = 0
        self.comeback: Any = None
        self.dead = False

    def rank(self) -> tuple[bool, bool, int]:
        return self.dead, self.comeback is not None, self.busy

    def watch_restart(self) -> None:
        self.holds = 0
        if self.comeback is None and not self.dead:
            self.comeback = self.actor.ping.options(max_task_retries=-1).remote()
            self.comeback.future().add_done_callback(self._back)

    def _back(self, probe: Any) -> None:
        self.dead = probe.exception() is not None
        self.comeback = None


class Pool:
    """A set of actors on one cluster, and the newest snapshot for them."""

    def __init__(self, ray: Any, size: int, options: Mapping[str, Any]) -> None:
        self.ray = ray
        self.node = ray.get_runtime_context().get_node_id()
        self.closed = False
        make = ray.remote(Replica).options(**{"max_restarts": -1, **options})
        self._seats = [Seat(make.remote()) for _ in range(size)]
        self._snapshot: Snapshot | None = None
        self._lock = threading.RLock()

    def is_current(self) -> bool:
        """False once Ray has been shut down, even if it was started again."""
        ray = self.ray
        return bool(ray.is_initialized() and ray.get_runtime_context().get_node_id() == self.node)

    def snapshot(self, step: Module) -> Snapshot:
        with self._lock:
            if self._snapshot is None or not self._snapshot.is_of(step):
                self._snapshot = Snapshot(self.ray, step)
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

    def lost(self, seat: Seat, name: str, reason: str) -> ReplicaError:
        if self.closed:
            return ReplicaError(f"Remote({name}) was closed while this call was under way.")
        with self._lock:
            seat.watch_restart()
        if all(one.dead for one in self._seats):
            return ReplicaError(
                f"No replica of {name} is left, and Ray will not restart any. Check the "
                f"actor options, such as max_restarts, or close() it to start anew. {reason}"
            )
        return ReplicaError(
            f"A replica of {name} was lost in mid-call, so the call may or may not have had "
            f"its effects. If it is safe to repeat, put nn.Retry around the Remote. {reason}",
            retryable=True,
        )

    def close(self) -> None:
        self.closed = True
        if self.is_current():
            for seat in self._seats:
                self.ray.kill(seat.actor)


class Exchange:
    """One call of one replica's method, in a `with` block. Leaving early cancels it.

    Its coroutines suspend only if `blocking` is false.
    """

    def __init__(self, pool: Pool, snapshot: Snapshot, *, blocking: bool) -> None:
        self._pool = pool
        self._snapshot = snapshot
        self._blocking = blocking
        self._pending: Any = None
        self._again: Callable[..., Any] | None = None
        self.seat = pool.take()
        # Also for a backward pass that fails before it has waited for this.
        self._give_back = weakref.finalize(self, pool.give_back, self.seat)

    def __enter__(self) -> Exchange:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._give_back()
        if self._pending is not None and self._pool.is_current():
            self._pool.ray.cancel(self._pending)

    async def send(self, method: str, *args: Any) -> None:
        """Start a method that needs the snapshot, which goes along only if the replica lacks it."""
        seat, snapshot = self.seat, self._snapshot
        if (comeback := seat.comeback) is not None:  # Ray would fail the call at once
            await self._get(comeback)
        send = self._again = partial(getattr(seat.actor, method).remote, snapshot.key, *args)
        # In a list, the reference is fetched only if the replica asks for it.
        self._pending = send() if seat.holds == snapshot.key else send([snapshot.reference])

    def follow(self, method: str, *args: Any) -> None:
        self._pending = getattr(self.seat.actor, method).remote(*args)

    def tell(self, method: str, *args: Any) -> None:
        if self._pool.is_current():
            getattr(self.seat.actor, method).remote(*args)

    async def receive(self) -> Any:
        answer = await self._get(self._pending)
        if answer == NO_WEIGHTS and self._again is not None:
            self._pending = self._again([self._snapshot.reference])
            answer = await self._get(self._pending)
        self._pending = None
        if answer == NO_STREAM:
            raise self._pool.lost(self.seat, self._snapshot.name, "It has restarted.")
        self.seat.holds = self._snapshot.key
        return answer

    async def _get(self, reference: Any) -> Any:
        with self._translated():
            if self._blocking:
                return self._pool.ray.get(reference)
            future, done = reference.future(), Signal()
            future.add_done_callback(lambda _: done.set())
            await done.wait()
            return future.result()

    @contextmanager
    def _translated(self) -> Iterator[None]:
        errors = self._pool.ray.exceptions
        try:
            yield
        except errors.RayTaskError:  # a fault of ours: the step's own errors come as replies
            raise
        except errors.RayError as error:
            self._pending = None
            raise self._pool.lost(self.seat, self._snapshot.name, f"Ray says: {error}") from error
