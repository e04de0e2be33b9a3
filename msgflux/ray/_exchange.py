"""One call of one replica, from the caller's side."""

from __future__ import annotations

import itertools
import weakref
from typing import Any

from msgflux.errors import ReplicaError
from msgflux.ray._failures import LOST_REPLICA, LOST_WEIGHTS, Failure, failure_of
from msgflux.ray._pool import Pool
from msgflux.ray._snapshot import Snapshot
from msgflux.ray._wire import NO_STREAM, NO_WEIGHTS

_next_name = itertools.count().__next__


class Exchange:
    """Holds the least busy replica for a `with` block. Leaving early cancels the call.

    Its coroutines suspend only if `blocking` is false.
    """

    def __init__(self, pool: Pool, snapshot: Snapshot, *, blocking: bool) -> None:
        self.name = _next_name()
        self._pool = pool
        self._snapshot = snapshot
        self._blocking = blocking
        self._pending: Any = None
        self._sent: tuple[Any, ...] = ()
        self._may_have_begun = False
        self._replica = pool.take()
        # Also for a backward pass that fails before it has waited for this.
        self._give_back = weakref.finalize(self, pool.give_back, self._replica)

    def __enter__(self) -> Exchange:
        return self

    def __exit__(self, failed: object, *_: object) -> None:
        if failed and self._sent:
            self._pool.cancel(self._replica, self.name, self._pending)
        self._give_back()

    async def send(self, method: str, *args: Any) -> None:
        """Start a method that needs the snapshot, which goes along only if the replica lacks it."""
        if (
            restart_probe := self._replica.restart_probe
        ) is not None:  # Ray would fail the call at once
            self._refuse_if_closed()
            await self._get(restart_probe)
        self._sent = method, self.name, self._snapshot.key, *args
        if self._replica.holds == self._snapshot.key:
            self.start(*self._sent)
        else:
            self._start_with_weights()

    def _start_with_weights(self) -> None:
        # In a list, the reference is fetched only if the replica asks for it.
        self.start(*self._sent, [self._snapshot.reference])

    def start(self, method: str, *args: Any) -> None:
        self._refuse_if_closed()
        try:
            self._pending = getattr(self._replica.actor, method).remote(*args)
        except self._pool.ray.exceptions.RayError as error:
            raise self._translated(error) from error
        self._may_have_begun |= not self._replica.dead

    async def receive(self) -> Any:
        answer = await self._get(self._pending)
        if answer == NO_WEIGHTS:
            self._start_with_weights()
            answer = await self._get(self._pending)
        self._pending = None
        if answer == NO_STREAM:
            raise self._failed(LOST_REPLICA, "It has restarted.")
        self._replica.holds = self._snapshot.key
        return answer

    async def _get(self, reference: Any) -> Any:
        try:
            if self._blocking:
                return self._pool.ray.get(reference)
            await self._pool.monitor.wait(future := reference.future())
            if not future.done():
                self._refuse_if_closed()
            return future.result()
        except self._pool.ray.exceptions.RayError as error:
            self._pending = None
            raise self._translated(error) from error

    def _refuse_if_closed(self) -> None:
        """After a shutdown, a call of Ray's would start it again."""
        if not self._pool.is_open():
            raise ReplicaError(
                f"Remote({self._snapshot.name}) was closed, or Ray shut down, while this call was "
                "under way. Let calls finish first.",
                in_doubt=self._may_have_begun,
            )

    def _translated(self, error: Exception) -> ReplicaError:
        died = isinstance(error, self._pool.ray.exceptions.ActorDiedError)
        return self._failed(failure_of(error), f"Ray says: {error}", died=died)

    def _failed(self, failure: Failure, detail: str, *, died: bool = False) -> ReplicaError:
        self._refuse_if_closed()
        if failure is LOST_WEIGHTS:
            self._snapshot.lost = True
        in_doubt = failure.in_doubt and self._may_have_begun
        judged = self._pool.note(self._replica, failure, died=died)
        return judged.error(self._snapshot.name, detail, in_doubt=in_doubt)
