"""Steps with effects, and the means to record a run of them."""

import pytest

import msgflux as mf
import msgflux.nn as nn


class Service(nn.Module):
    """Notes each call that reaches it. It first raises each of the given errors in turn."""

    external = True
    blocking = False

    def __init__(self, *errors, idempotent=False, name=None):
        self.errors, self.calls, self.idempotent = list(errors), [], idempotent
        if name is not None:
            self.name = name

    def forward(self, x=None, **options):
        self.calls.append(x)
        if self.errors:
            raise self.errors.pop(0)
        return f"{x}#{len(self.calls)}"


class App(nn.Module):
    """Runs a function of itself, which a test may swap for a mended one."""

    def __init__(self, body, **members):
        self.body = body
        vars(self).update(members)

    def forward(self, *args):
        return self.body(self, *args)


class AsyncApp(nn.Module):
    __init__ = App.__init__

    async def aforward(self, *args):
        return await self.body(self, *args)


def reloaded(tape, folder, **options):
    tape.save(folder / "run.jsonl")
    return mf.Tape.load(folder / "run.jsonl", **options)


@pytest.fixture(params=["in memory", "from a file"])
def record(request, tmp_path):
    """Gives the tape of one call. With `fails`, the call must raise that."""

    def record(module, *args, fails=None, **options):
        with mf.Tape(values=True, **options) as tape:
            if fails is None:
                module(*args)
            else:
                with pytest.raises(fails):
                    module(*args)
        return tape if request.param == "in memory" else reloaded(tape, tmp_path)

    return record
