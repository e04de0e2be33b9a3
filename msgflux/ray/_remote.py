"""A module that runs on Ray actors."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any, Self

from msgflux.autodiff.internal import RandomStream, grad_scope, mark_unrecorded, own_stream
from msgflux.basics.internal import count
from msgflux.bridge.internal import SYNC, AlsoAsync, Mode, current_thread_call, refuse_to_stall
from msgflux.errors import ArgumentError, MsgfluxError, ReplicaError
from msgflux.nn.internal import Flow, Shared, as_module, call_step
from msgflux.ray._entries import Adoption
from msgflux.ray._exchange import Exchange
from msgflux.ray._gradient import RemoteCall
from msgflux.ray._pool import Pool
from msgflux.ray._wire import Packet, Reply, pack, tracked, unpack, unsendable
from msgflux.replay.internal import Player
from msgflux.runtime import annotate
from msgflux.runtime.internal import (
    current_call,
    current_scope,
    is_listening,
    process,
    recorded_timing,
    relay,
    trace_headers,
)

_LOST = "remote.lost"  # on the entry of a call that Ray failed: whether it was retryable
_REFUSED = {
    "get_if_exists": "replicas serve one Remote only. Share the Remote itself",
    "max_pending_calls": "it would also refuse cancellations. Put nn.Limit around the Remote",
}


class _State:
    def __init__(self) -> None:
        self.pool: Pool | None = None
        self.lock = threading.Lock()


class Remote(Flow, Shared, AlsoAsync):
    """Runs a module on Ray actors, and is called like the module.

    Each call goes to the least busy replica. Entries, events, exceptions and gradients come back
    as if it had run here. The module stays in this process too, as `step`: train, save and load
    it as ever, and the replicas follow. Call `ray.init()` first. The replicas start on the first
    call, or at the start of a `with` block, whose end closes them.

    Args:
        module: A module or a function. It must pickle, and so must its arguments and results.
        replicas: How many actors run it.
        **actor_options: For each actor, such as `num_cpus=1`. `max_restarts` defaults to -1,
            which is no limit.

    Raises:
        ReplicaError: On a call, if Ray has not been started, or a replica cannot start or is lost.
        ArgumentError: When the replicas start, if Ray refuses the options.
    """

    _state: _State

    def __init__(
        self, module: Callable[..., Any], *, replicas: int = 1, **actor_options: Any
    ) -> None:
        for option in sorted(_REFUSED.keys() & actor_options.keys()):
            raise ArgumentError(f"Remote takes no {option}, since {_REFUSED[option]}.")
        self.step = as_module(module)
        self.replicas = count("replicas", replicas)
        self._options = actor_options
        self._state = self._new_state()

    def _new_state(self) -> _State:
        return _State()

    def close(self) -> None:
        """End the replicas, and with them any calls under way. A later call starts new ones."""
        with self._state.lock:
            pool, self._state.pool = self._state.pool, None
        if pool is not None:
            pool.close()

    def __enter__(self) -> Self:
        self._pool()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def extra_repr(self) -> str:
        options = {"replicas": self.replicas, **self._options}
        # A runtime_env may hold keys.
        return ", ".join(f"{k}={'...' if isinstance(v, dict) else v}" for k, v in options.items())

    def _pool(self) -> Pool:
        state = self._state
        with state.lock:
            if state.pool is None or not state.pool.is_open():
                if state.pool is not None:
                    state.pool.close()
                state.pool = Pool(self._describe_step(), self.replicas, self._options)
            return state.pool

    async def _flow(self, mode: Mode, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if grad_scope.get().tracing:  # which has no values to send
            return await call_step(self.step, mode, args, kwargs)
        if _is_replayed(self):
            return await self._run_here(mode, args, kwargs)
        what = f"Remote({self.step.name})"
        try:
            if mode is SYNC and current_thread_call() is None and not is_listening():
                refuse_to_stall(what)  # nothing can cancel this thread, so it needs no loop
                return await self._run_there(args, kwargs, blocking=True)
            return await mode.settle(self._run_there(args, kwargs, blocking=False), what)
        except ReplicaError as error:
            if not hasattr(error, "__notes__"):  # or it is the step's own, from the replica
                annotate(**{_LOST: error.retryable})
            raise

    async def _run_here(self, mode: Mode, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """As a replica would, but where the tape's answers are."""
        stream, timing = RandomStream(), recorded_timing() or {}
        if _LOST in timing:
            message = f"No replica of {self._describe_step()} answered when this was recorded."
            raise ReplicaError(message, retryable=timing[_LOST])
        token = own_stream.set(stream)
        try:
            return await call_step(self.step, mode, args, kwargs)
        finally:
            own_stream.reset(token)

    async def _run_there(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], *, blocking: bool
    ) -> Any:
        pool = self._pool()
        snapshot = pool.snapshot(self.step, self._describe_step())
        call, scope = current_call(), grad_scope.get()
        adoption, trace_id = (None, None) if call is None else (Adoption(call), call.trace_id)
        metadata = dict(current_scope.get().metadata)
        tapes = [] if adoption is None else adoption.settings()
        recording = scope.recording is not None and scope.recording.open
        seed = RandomStream().seed
        context = metadata, trace_id, trace_headers(), tapes, seed, recording, scope.paused
        try:
            request = pack((args, kwargs, *context))
        except MsgfluxError:  # that of a lazy operation, which has only now run
            raise
        except Exception as error:
            what = f"An argument of {snapshot.name}, or the context's metadata,"
            raise unsendable(what, error) from error

        with Exchange(pool, snapshot, blocking=blocking) as exchange:
            if is_listening():
                answer = await _stream(exchange, request, adoption)
            else:
                await exchange.send("call", request.data)
                answer = await exchange.receive()

        fields, tensors = unpack(answer, plain=True)
        reply = Reply(*fields)
        if adoption is not None:
            adoption.adopt(reply.traces, snapshot.modules)
        outputs = tracked(tensors)
        for output in outputs:  # copies, to which a gradient would flow in vain
            mark_unrecorded(output)
        if reply.error is not None:
            raise reply.error
        if reply.reached:
            RemoteCall(pool, snapshot, request, reply).record(request.tensors, outputs)
        return reply.output


def _is_replayed(remote: Remote) -> bool:
    """Whether a tape has a say in the current call. What a resume runs afresh goes to a replica."""
    player, call = current_scope.get().interceptor or process.interceptor, current_call()
    if isinstance(player, Player) and call is not None and call.module is remote:
        return not player.runs_afresh(call)
    return player is not None


async def _stream(exchange: Exchange, request: Packet, adoption: Adoption | None) -> Any:
    """The reply, after passing on the events that come before it."""
    await exchange.send("stream", request.data)
    while isinstance(answer := await exchange.receive(), tuple):
        for event in unpack(answer[0], plain=True)[0]:
            await relay(event if adoption is None else adoption.event(event))
        exchange.start("more", exchange.name)
    return answer
