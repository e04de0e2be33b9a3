"""A run that wakes takes the course that it would have taken without the wait."""

import asyncio
from typing import Annotated

import anyio
import pytest
from pydantic import AfterValidator

import msgflux as mf
import msgflux.nn as nn
from msgflux.durable import Approve, Ask, Runs
from msgflux.errors import RunError
from tests.durable.parts import Outside, Steps
from tests.support import until

pytestmark = pytest.mark.anyio


class Code(nn.Module):
    """Runs an async function, which gets this module with its parts."""

    def __init__(self, function, **parts):
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    async def aforward(self, x):
        return await self.function(self, x)


async def reply_in_turn(runs, run, *values):
    for value in values:
        run = await runs.areply(run.id, run.questions[0].id, value)
    return run


@pytest.mark.parametrize("kind", [ValueError, TimeoutError])
async def test_a_branch_that_failed_beside_a_question_is_not_tried_again(database, kind):
    pay = Outside(kind())
    runs = Runs(Steps(nn.Race(pay, Ask())), database)
    run = await reply_in_turn(runs, await runs.astart("a", 1), "by hand")
    assert (run.result, pay.made) == ("by hand", [1])


@pytest.mark.parametrize("kind", [ValueError, TimeoutError])
def test_nor_is_a_task_of_the_users_own(database, kind):
    async def both(self, x):
        calls = self.ask.acall(x), self.pay.acall(x)
        reply, error = await asyncio.gather(*calls, return_exceptions=True)
        return reply, isinstance(error, kind)

    runs = Runs(Code(both, ask=Ask(), pay=(pay := Outside(kind()))), database)
    run = runs.reply("a", runs.start("a", 1).questions[0].id, "yes")
    assert (run.result, pay.made) == (("yes", True), [1])
