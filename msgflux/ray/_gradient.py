"""A remote call as one node, whose backward is another call."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from msgflux.autodiff import Tensor
from msgflux.autodiff.internal import AwaitedCotangents, Operator, apply, record_outputs
from msgflux.bridge.internal import drive
from msgflux.errors import GradientError, ReplicaError
from msgflux.ray._exchange import Exchange
from msgflux.ray._pool import Pool
from msgflux.ray._snapshot import Snapshot
from msgflux.ray._wire import Packet, Reply, needing_gradients, pack, unpack

_ATTEMPTS = 3  # no `Retry` can wrap a backward pass, and it repeats no external call


class _Finished(Operator):
    """An operation whose result is already known, and which has no derivative."""

    def __init__(self, name: str) -> None:
        super().__init__(name, self._refuse, self._refuse)

    def _refuse(self, /, *_: Any, **__: Any) -> NoReturn:
        raise GradientError(
            f"{self.name} gives first derivatives in reverse mode only. For forward mode or "
            "higher orders, call the module itself, which is the Remote's `step`."
        )

    _push = _push_slots = _pull = _refuse


class RemoteCall(_Finished):
    """Holds all that a replica needs in order to run the call again."""

    def __init__(self, pool: Pool, snapshot: Snapshot, request: Packet, reply: Reply) -> None:
        super().__init__(f"Remote({snapshot.name})")
        self.outputs = len(reply.reached)
        self._pool, self._snapshot, self._request = pool, snapshot, request.data
        self._answers, self._reached = reply.answers, reply.reached

    def record(self, inputs: list[Tensor], outputs: list[Tensor]) -> None:
        """Make the outputs, which no one else has seen yet, those of one node."""
        record_outputs(self, [*self._snapshot.operands, *needing_gradients(inputs)], outputs)

    def _each(self, value: Any) -> Sequence[Any]:
        return [value] if self.outputs == 1 else value

    def _pull(
        self,
        cotangent: Any,
        output: Any,
        values: Sequence[Any],
        wanted: Sequence[object],
        params: object,
    ) -> Any:
        cotangents, outputs = self._each(cotangent), self._each(output)
        arrays = [list(map(_array, group)) for group in (outputs, cotangents)]
        work = pack((self._answers, self._reached, *arrays, list(map(bool, wanted)))).data
        wait = self._start(work, _ATTEMPTS)
        if not isinstance(outputs[0], Tensor):
            return AwaitedCotangents(wait)
        # This sweep is itself recorded, so mark the results as having no derivative.
        operands = [one for one in (*cotangents, *values) if one is not None]
        mark = _Finished(self.name)
        return [None if part is None else apply(mark, operands, {}, part) for part in wait()]

    def _start(self, work: bytes, attempts: int) -> Callable[[], Sequence[Any]]:
        if not self._pool.is_open():
            raise ReplicaError(
                f"Backward needs the replicas of {self.name}, but it has been closed, or Ray shut "
                "down, since the forward pass. Call backward first, inside its `with` block."
            )
        exchange = Exchange(self._pool, self._snapshot, blocking=True)
        drive(exchange.send("pull", self._request, work))

        def wait() -> Sequence[Any]:
            try:
                with exchange:
                    reply = unpack(drive(exchange.receive()), plain=True)[0]
            except ReplicaError as error:
                if not error.retryable:
                    raise
                if self._snapshot.lost:
                    raise ReplicaError(
                        f"Ray's object store lost the weights with which {self.name} ran, so "
                        "backward cannot run. Run the forward pass again, on a new tape."
                    ) from error
                if attempts == 1:
                    raise ReplicaError(
                        f"Backward through {self.name} lost its replica {_ATTEMPTS} times. Look in "
                        "Ray's logs for the cause, such as too little memory, and call it again.",
                        retryable=True,
                    ) from error
                return self._start(work, attempts - 1)()
            if reply.error is not None:
                raise reply.error
            return reply.output  # type: ignore[no-any-return]

        return wait


def _array(value: Any) -> Any:
    return value.value() if isinstance(value, Tensor) else value
