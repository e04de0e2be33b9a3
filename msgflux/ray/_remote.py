"""A module that runs on Ray actors."""

import threading
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, Self

import anyio

from msgflux.autodiff.internal import RandomStream, grad_scope, mark_unrecorded, own_stream
from msgflux.basics.internal import count
from msgflux.bridge.internal import AlsoAsync, Mode, setting
from msgflux.effects.internal import Elsewhere, KeySource
from msgflux.errors import ArgumentError, MsgfluxError, ReplicaError
from msgflux.nn.internal import (
    Args,
    Flow,
    Kwargs,
    Shared,
    as_module,
    call_of,
    call_step,
    held_safety,
    innermost,
)
from msgflux.ray._effects import key_seed, refusal_of_effects
from msgflux.ray._entries import CallersTapes
from msgflux.ray._exchange import Exchange
from msgflux.ray._gradient import RemoteCall
from msgflux.ray._pool import Pool
from msgflux.ray._wire import Packet, Request, needing_gradients, pack, unpack, unsendable
from msgflux.runtime.internal import (
    External,
    current_call,
    current_scope,
    decide,
    is_listening,
    lapse_around,
    network_guard,
    recorded_decisions,
    relay,
    trace_headers,
)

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

    _hands_over = "replica"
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
                state.pool = Pool(innermost(self.step).name, self.replicas, self._options)
            return state.pool

    async def _flow(self, mode: Mode, args: Args, kwargs: Kwargs) -> Any:
        if grad_scope.get().tracing:  # which has no values to send
            return await call_step(self.step, mode, args, kwargs)
        if self._must_run_here():
            return await self._run_here(mode, args, kwargs)
        if (call := call_of(self)) is not None:
            await lapse_around(call, mode)
        try:
            with setting(network_guard, None):  # Ray's own traffic repeats no effect
                return await mode.settle(self._run_there(args, kwargs), f"Remote({self.step.name})")
        except ReplicaError as error:
            if not hasattr(error, "__notes__"):  # or it is the step's own, from the replica
                decide(lost=error.retryable)
            raise

    def _must_run_here(self) -> bool:
        """Whether an interceptor, such as a replay, has to see the calls inside this one."""
        interceptors, call = current_scope.get().all_interceptors(), current_call()
        if call is None or call.module is not self:  # `forward` was called directly
            return bool(interceptors)
        return any(interceptor.needs_inner_calls(call) for interceptor in interceptors)

    async def _run_here(self, mode: Mode, args: Args, kwargs: Kwargs) -> Any:
        """As a replica would, but where the tape's answers are."""
        stream, recorded = RandomStream(), recorded_decisions() or {}
        call = call_of(self)
        if "lost" in recorded:
            decide(lost=recorded["lost"])  # a tape of this run must tell of the loss too
            if call is not None and (safety := held_safety(self)) is not None:
                call.external = External(safety, "in_doubt")
            message = f"No replica of {innermost(self.step).name} answered when this was recorded."
            raise ReplicaError(message, retryable=recorded["lost"], in_doubt=True)
        with setting(own_stream, stream), nullcontext() if call is None else KeySource(call):
            return await call_step(self.step, mode, args, kwargs)

    async def _run_there(self, args: Args, kwargs: Kwargs) -> Any:
        pool = self._pool()
        snapshot = pool.snapshot(self.step, innermost(self.step).name)
        call, scope = current_call(), grad_scope.get()
        tapes, trace_id = (None, None) if call is None else (CallersTapes(call), call.trace_id)
        metadata = dict(current_scope.get().metadata)
        settings = [] if tapes is None else tapes.settings()
        recording = scope.recording is not None and scope.recording.open
        seed = RandomStream().seed
        context = metadata, trace_id, trace_headers(), settings, seed, recording, scope.paused
        own = call_of(self)
        keys, refusal = key_seed(own, has_backward=recording), refusal_of_effects(own)
        try:
            request = pack(Request(args, kwargs, *context, keys, refusal))
        except MsgfluxError:  # the error of a lazy operation, which has only now run
            raise
        except Exception as error:
            what = f"An argument of {snapshot.name}, or the context's metadata,"
            raise unsendable(what, error) from error

        elsewhere = Elsewhere(own, None if own is None or refusal else held_safety(self))
        try:
            with Exchange(pool, snapshot, blocking=False) as exchange:
                answer = await _answer(exchange, request, tapes)
        except ReplicaError as error:
            if not error.in_doubt:
                elsewhere.settle(own, None)
            raise

        reply, tensors = unpack(answer, plain=True)
        if not reply.cut_off:
            elsewhere.settle(own, reply.external)
        if tapes is not None:
            tapes.adopt(reply.traces, snapshot.modules)
        outputs = needing_gradients(tensors)
        for output in outputs:  # copies, to which a gradient would flow in vain
            mark_unrecorded(output)
        if reply.error is not None:
            raise reply.error
        if reply.reached:
            RemoteCall(pool, snapshot, request, reply).record(request.tensors, outputs)
        return reply.output


async def _answer(exchange: Exchange, request: Packet, tapes: CallersTapes | None) -> Any:
    """The reply, after passing on any events that come before it."""
    await exchange.send("stream" if is_listening() else "call", request.data)
    while isinstance(answer := await exchange.receive(), tuple):
        for event in unpack(answer[0], plain=True)[0]:
            await relay(event if tapes is None else tapes.event(event))
        await anyio.lowlevel.checkpoint_if_cancelled()  # or the replica runs on for no reader
        exchange.start("more", exchange.name)
    return answer
