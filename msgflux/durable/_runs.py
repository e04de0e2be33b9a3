"""The durable runs of one pipeline."""

import hashlib
import json
import math
import os
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any, TypeVar

import anyio
from pydantic import ValidationError

from msgflux.basics.internal import is_built_in, positive
from msgflux.bridge.internal import refuse_to_stall, run_on_loop
from msgflux.durable import _store as store
from msgflux.durable._database import Database, Transaction
from msgflux.durable._journal import ROOT, as_json, first_line, log_of
from msgflux.durable._reading import run_of
from msgflux.durable._recording import unstorable
from msgflux.durable._run import Run
from msgflux.durable._session import Pipeline, go_on
from msgflux.durable._store import STATUSES, Claim, Key, Row, Status
from msgflux.durable._waits import Ask
from msgflux.durable._worker import Worker
from msgflux.errors import ArgumentError, RunError, UsageError
from msgflux.nn import Module
from msgflux.nn.internal import argument_names, innermost
from msgflux.replay.internal import Choices, comparable, fingerprint, paths_and_names
from msgflux.runtime import metadata
from msgflux.values import Redactor
from msgflux.values.internal import WHOLE, Snapshots, encode, policy_of, tagged

T = TypeVar("T")
_Stubs = Mapping[str, Callable[..., Any]]

_LONGEST_ID = 255


class Runs:
    """Runs a pipeline so that it survives its process, and can wait for days.

    Each method has an `a` form, such as `astart`, for async code.

    Args:
        module: The pipeline. Its calls to the outside must be marked external.
        database: The path of an SQLite file, which is made if need be, or a `postgresql://` URL.
        name: Keeps the pipelines in one database apart. By default, that of the module inside any
            wrappers. Needed if that is only the name of one of msgflux's classes.
        lease: The seconds after which a run whose process has gone silent may be taken over.
        deps: Gets a run's metadata, and gives its objects for `mf.dependency`.
        live: The paths or modules that may always do what would halt a run, as in `Tape.resume`.
        types: The classes of stored values that no annotation in the pipeline names.
        redact: What to leave out of `Run.tape`, and of the reason for a halt. The journal itself
            holds everything.
    """

    def __init__(
        self,
        module: Module,
        database: str | os.PathLike[str],
        *,
        name: str | None = None,
        lease: float = 30,
        deps: Callable[[Mapping[str, Any]], Iterable[object]] | None = None,
        live: Iterable[str | Module] = (),
        types: Iterable[Any] = (),
        redact: Redactor | None = None,
    ) -> None:
        if not isinstance(module, Module):
            raise UsageError(
                f"Runs takes a module instance, not {module!r}. Wrap a function in nn.Lambda."
            )
        if not (deps is None or callable(deps)):
            raise UsageError("deps= takes a function of a run's metadata: lambda metadata: [db].")
        if isinstance(types, type):
            raise UsageError("types= takes lists of classes, such as [Order].")
        if (lease := positive("lease", lease)) == math.inf:
            raise ArgumentError("lease must be finite, or no one could take over after a crash.")
        self._name = _label("name", _name_of(module) if name is None else name)
        self._live = live if isinstance(live, str | Module) else list(live)
        Choices(live=self._live).check(*_members(module))
        self._redact, policy = redact, policy_of(redact)
        self._database = Database(database, patience=min(max(int(lease), 2), 10))
        self._pipeline = Pipeline(
            self._name, module, self._database, lease, deps, list(types), policy
        )

    @property
    def name(self) -> str:
        """What its runs are filed under."""
        return self._name

    async def astart(self, id: str, /, *args: Any, **kwargs: Any) -> Run:
        """Run the pipeline on copies of these arguments, until it ends or waits.

        With a known id, it joins that run, takes it over if its lease has lapsed, or gives its
        outcome. It raises what the pipeline raises.

        Raises:
            RunError: If the id is known with other arguments.
            ReplayMismatch: If the run is halted.
            JournalError: If the database fails.
        """
        key, module = self._key(id), self._pipeline.module
        values = Snapshots(WHOLE, {}).arguments(argument_names(module), args, kwargs)
        known = comparable([values["args"], dict(values["kwargs"])])
        values["metadata"] = encode(dict(metadata()), WHOLE)
        self._check_storable("The arguments and metadata of a run hold", values)
        create = partial(
            store.create,
            key=key,
            lease=self._pipeline.lease,
            inputs=hashlib.sha256(fingerprint(known).encode()).hexdigest(),
            metadata=as_json(values["metadata"]),
            root=first_line(module, args, kwargs, values),
        )
        return await self._go_on(key, create)

    async def areply(self, id: str, question_id: str, value: Any) -> Run:
        """Store the reply to a question, and go on as `start` does.

        The first reply wins, and the same one again is harmless.

        Raises:
            RunError: If the value is not of the question's type, another reply came first, or the
                run no longer waits for one.
        """
        key, question_id = self._key(id), _label("question_id", question_id)
        question = await self._database.run(partial(store.question, key=key, id=question_id))
        # As it was given: the run validates it, and a validator may change a value each time.
        snapshot, meaning = encode(value, WHOLE), self._meaning(question.path, value)
        self._check_storable("The reply holds", snapshot)
        if question.reply is not None:
            first = json.loads(question.reply)
            with suppress(RunError):
                if (
                    self._meaning(question.path, self._pipeline.rebuilder().lenient(first))
                    == meaning
                ):
                    snapshot = first

        def reply(tx: Transaction) -> Claim | None:
            first = json.loads(store.reply(tx, key, question_id, as_json(snapshot)))
            if fingerprint(comparable(first)) != fingerprint(comparable(snapshot)):
                raise RunError(f"{key} has had another reply to this question, which stands.")
            return store.claim(tx, key, self._pipeline.lease)

        run = await self._go_on(key, reply)
        if any(one.id == question_id for one in run.questions):  # the run has taken it back
            raise RunError("The reply does not fit the question. Give one of its Ask's type.")
        return run

    async def aresume(
        self, id: str, *, live: Iterable[str | Module] = (), stubs: _Stubs | None = None
    ) -> Run:
        """Go on with a run that failed or halted, as `start` does.

        Args:
            id: The run's id.
            live: The paths or modules whose calls are really made where the run would halt.
            stubs: By path, functions that answer such calls. Their answers are stored.
        """
        key, module = self._key(id), self._pipeline.module
        live = live if isinstance(live, str | Module) else [*self._live, *live]
        choices = Choices(live=live, stubs=stubs)
        row, lines = await self._database.run(partial(store.whole, key=key))
        log = log_of(row.seed, lines)
        choices.check(*paths_and_names(log, log.by_id[ROOT], module))

        def reopen(tx: Transaction) -> Claim | None:
            store.reopen(tx, key)
            return store.claim(tx, key, self._pipeline.lease)

        return await self._go_on(key, reopen, choices)

    async def awork(self) -> None:
        """Go on, until cancelled, with the runs whose owner died or whose time has come.

        A run's failure, and the database's, is logged on the `msgflux` logger.
        """
        await Worker(self._pipeline, self._session).work()

    async def aget(self, id: str) -> Run:
        """The run as it is now. Raises `UnknownRunError`."""
        return self._run(*await self._database.run(partial(store.whole, key=self._key(id))))

    async def afind(self, *, status: Status | None = None) -> list[Run]:
        """The runs with this status, or all, oldest first."""
        if status is not None and status not in STATUSES:
            raise ArgumentError(f"A status is one of {', '.join(STATUSES)}, not {status!r}.")
        rows = await self._database.run(partial(store.rows, name=self._name, status=status))
        decode = self._pipeline.rebuilder().lenient
        return [run_of(self._database, row, None, decode, self._redact) for row in rows]

    async def acancel(self, id: str) -> Run:
        """End a run for good, unless it has succeeded.

        A process that is running it starts no further effect, not even in a `finally`.
        """
        await self._database.run(partial(store.cancel, key=self._key(id)), id)
        return await self.aget(id)

    async def adelete(self, id: str) -> None:
        """Forget a run that is neither running nor waiting. Its id would then start a new one."""
        await self._database.run(partial(store.delete, key=self._key(id)), id)

    def start(self, id: str, /, *args: Any, **kwargs: Any) -> Run:
        """`astart`, for plain code."""
        return _plainly("start", partial(self.astart, id, *args, **kwargs))

    def reply(self, id: str, question_id: str, value: Any) -> Run:
        """`areply`, for plain code."""
        return _plainly("reply", partial(self.areply, id, question_id, value))

    def resume(
        self, id: str, *, live: Iterable[str | Module] = (), stubs: _Stubs | None = None
    ) -> Run:
        """`aresume`, for plain code."""
        return _plainly("resume", partial(self.aresume, id, live=live, stubs=stubs))

    def work(self) -> None:
        """`awork`, for plain code."""
        _plainly("work", self.awork)

    def get(self, id: str) -> Run:
        """`aget`, for plain code."""
        return _plainly("get", partial(self.aget, id))

    def find(self, *, status: Status | None = None) -> list[Run]:
        """`afind`, for plain code."""
        return _plainly("find", partial(self.afind, status=status))

    def cancel(self, id: str) -> Run:
        """`acancel`, for plain code."""
        return _plainly("cancel", partial(self.acancel, id))

    def delete(self, id: str) -> None:
        """`adelete`, for plain code."""
        _plainly("delete", partial(self.adelete, id))

    def __repr__(self) -> str:
        return f"<Runs of {self._name} in {self._database}>"

    async def _go_on(
        self, key: Key, claim: Callable[[Transaction], Claim | None], choices: Choices | None = None
    ) -> Run:
        """Run it while it is due, and wait while another has it. `claim` is the first step."""
        await self._pipeline.save_the_unsaved()
        error, pause = await self._session(key, claim, choices), 0.005

        def look(tx: Transaction) -> tuple[Row, list[str]] | bool:
            status, is_due = store.state(tx, key)
            return is_due if is_due or status == "running" else store.whole(tx, key)

        while isinstance(found := await self._database.run(look), bool):
            if found:
                error = await self._session(key)
            else:
                await anyio.sleep(pause := min(2 * pause, 0.25))
                error = None
        run = self._run(*found)
        if run.error is not None:
            raise error or run.error
        return run

    async def _session(
        self,
        key: Key,
        claim: Callable[[Transaction], Claim | None] | None = None,
        choices: Choices | None = None,
    ) -> Exception | None:
        began, pipeline = monotonic(), self._pipeline
        claim = claim or partial(store.claim, key=key, lease=pipeline.lease)
        if (claimed := await self._database.run(claim, key.id)) is None:
            return None
        return await go_on(pipeline, claimed, began, choices or Choices(live=self._live))

    def _key(self, id: str) -> Key:
        return Key(self._name, _label("A run's id", id))

    def _run(self, row: Row, lines: Sequence[str]) -> Run:
        return run_of(self._database, row, lines, self._pipeline.rebuilder().lenient, self._redact)

    def _check_storable(self, what: str, snapshot: Any) -> None:
        if any(one["type"] == "msgflux:Conversation" for one in tagged(snapshot, "object")):
            raise UsageError(
                f"{what} a Conversation, but a run gets only copies, so yours would never grow. "
                "Load it and save it through external calls inside the pipeline."
            )
        if why := unstorable([snapshot], self._pipeline.rebuilder()):
            raise UsageError(f"{what} {why}")

    def _meaning(self, path: str, value: object) -> str:
        """A fingerprint of a reply, validated if its path tells which `Ask` it is for."""
        members = self._pipeline.module.named_modules()
        asks = [one for at, one in members if at == path and isinstance(one, Ask)]
        try:
            value = asks[0].validate(value) if len(asks) == 1 else value
        except ValidationError as error:
            first = error.errors(include_input=False)[0]
            place = "".join(f"{part}: " for part in first["loc"])
            raise RunError(f"The reply does not fit the question: {place}{first['msg']}.") from None
        return fingerprint(comparable(encode(value, WHOLE)))


def _plainly(method: str, function: Callable[[], Awaitable[T]]) -> T:
    refuse_to_stall(f"Runs.{method}", f"await runs.a{method}(...)")
    return run_on_loop(function, f"Runs.{method}")


def _name_of(module: Module) -> str:
    inner = innermost(module)
    if inner.name in (type(inner).__name__, "<lambda>") and is_built_in(type(inner)):
        raise ArgumentError(
            f"Any pipeline could be called {inner.name}, and two of one name would take each "
            'other\'s runs. Pass a name of its own: Runs(..., name="refunds").'
        )
    return inner.name


def _label(what: str, text: object) -> str:
    if not isinstance(text, str):
        raise UsageError(f"{what} is text, not {type(text).__name__}. Pass str(...) of it.")
    if not (0 < len(text) <= _LONGEST_ID and text.isprintable()):
        raise ArgumentError(f"{what} is 1 to {_LONGEST_ID} printable characters.")
    return str(text)


def _members(module: Module) -> tuple[set[str], set[str]]:
    members = list(module.named_modules())
    return {path for path, _ in members}, {one.name for _, one in members}
