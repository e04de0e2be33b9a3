"""Takes the runs that are due.

A run that kills its process takes the others in it along, and all would be halted for it. So those
that two owners in a row have died on are taken one at a time.
"""

import logging
from collections.abc import Awaitable, Callable
from functools import partial

import anyio

from msgflux.durable import _store as store
from msgflux.durable._session import Pipeline
from msgflux.durable._store import Key
from msgflux.errors import JournalError

_MOST_AT_ONCE = 100
_POLL, _BUSY_POLL = 0.25, 0.02  # seconds
_logger = logging.getLogger("msgflux")


class Worker:
    """`session` claims a run and goes on with it, and gives the error that stopped it, if any."""

    def __init__(
        self,
        pipeline: Pipeline,
        session: Callable[[Key], Awaitable[Exception | None]],
    ) -> None:
        self._pipeline, self._session = pipeline, session
        self._busy: dict[str, bool] = {}  # by id, whether the run is a suspect
        self._is_away = False

    async def work(self) -> None:
        async with anyio.create_task_group() as tasks:
            while True:
                for id, is_suspect in (await self._due()).items():
                    if id not in self._busy:
                        self._busy[id] = is_suspect
                        tasks.start_soon(self._work_on, id)
                is_full = len(self._busy) >= _MOST_AT_ONCE or any(self._busy.values())
                await anyio.sleep(_BUSY_POLL if is_full else min(self._pipeline.lease / 4, _POLL))

    async def _due(self) -> dict[str, bool]:
        pipeline, busy = self._pipeline, self._busy
        most, suspects = max(_MOST_AT_ONCE - len(busy), 0), 1 - any(busy.values())
        work = partial(store.due_ids, name=pipeline.name, most=most, most_suspects=suspects)
        try:
            await pipeline.save_the_unsaved()
            due = await pipeline.database.run(work)
        except JournalError as error:
            if not self._is_away:
                _logger.error("The worker of %s waits for its database. %s", pipeline.name, error)
            self._is_away = True
            return {}
        self._is_away = False
        return due

    async def _work_on(self, id: str) -> None:
        key = Key(self._pipeline.name, id)
        try:
            error = await self._session(key)
        except JournalError as failure:
            error = failure
        finally:
            del self._busy[id]
        if error is not None:  # its message may hold data, and is in the run
            which = self._pipeline.redact.scrub(str(key))
            _logger.error("%s stopped with %s.", which, type(error).__name__)
