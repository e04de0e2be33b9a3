import copy
import functools
import pickle
import threading

import anyio
import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.errors import EventLoopError, UsageError
from tests.support import Witness


class Add(nn.Module):
    def forward(self, x, by=1):
        return x + by


def negate(module, args, kwargs, output):
    return -output


async def anegate(module, args, kwargs, output):
    await anyio.lowlevel.checkpoint()
    return -output


def test_hooks_change_the_arguments_and_the_output():
    add = Add()
    add.register_forward_pre_hook(lambda module, args, kwargs: ((args[0] * 10,), {"by": 2}))
    add.register_forward_hook(lambda module, args, kwargs, output: (args, kwargs, output))
    assert add(1) == ((10,), {"by": 2}, 12)


def test_observers_see_what_the_caller_passed_and_got():
    add, witness = Add(), Witness()
    add.register_forward_pre_hook(lambda module, args, kwargs: kwargs.update(by=5))
    add.register_forward_hook(negate)
    with mf.ExecutionContext(hooks=[witness]):
        add(1)
    [call] = witness.ended
    assert (call.args, call.kwargs, call.output) == ((1,), {}, -6)


def test_hooks_run_in_order_unless_prepended():
    add, order = Add(), []
    for name, prepend in [("b", False), ("c", False), ("a", True)]:
        add.register_forward_pre_hook(lambda *_, name=name: order.append(name), prepend=prepend)
    add(1)
    assert order == ["a", "b", "c"]


def test_a_handle_removes_only_its_own_registration():
    add = Add()
    add.register_forward_hook(negate)
    with add.register_forward_hook(negate) as handle:
        assert add(1) == 2
    handle.remove()
    assert add(1) == -2


def test_a_call_keeps_the_hooks_that_it_began_with():
    add, seen = Add(), []

    def swap(module, args, kwargs):
        own.remove()
        old.remove()
        module.register_forward_hook(lambda *_: seen.append("new"))

    own = add.register_forward_pre_hook(swap)
    old = add.register_forward_hook(lambda *_: seen.append("old"))
    add(1)
    assert seen == ["old"]
    add(1)
    assert seen == ["old", "new"]


@pytest.mark.anyio
async def test_a_call_keeps_its_hooks_when_another_task_changes_them():
    inside, changed, seen = anyio.Event(), anyio.Event(), []

    async def wait():
        inside.set()
        await changed.wait()

    step = nn.Lambda(wait)
    old = step.register_forward_hook(lambda *_: seen.append("old"))
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(step.acall)
        await inside.wait()
        old.remove()
        step.register_forward_hook(lambda *_: seen.append("new"))
        changed.set()
    assert seen == ["old"]


@pytest.mark.anyio
async def test_the_fallback_fires_each_hook_once():
    add, seen = Add(), []
    add.register_forward_pre_hook(lambda *_: seen.append("pre"))
    add.register_forward_hook(lambda *_: seen.append("post"))
    assert await add.acall(1) == 2
    assert seen == ["pre", "post"]


class AsyncNegate:
    async def __call__(self, *args):
        return await anegate(*args)


ASYNC_HOOKS = [anegate, lambda *args: anegate(*args), functools.partial(anegate), AsyncNegate()]


@pytest.mark.anyio
@pytest.mark.parametrize("hook", ASYNC_HOOKS)
async def test_async_hooks_are_awaited(hook):
    async def double(module, args, kwargs):
        return (args[0] * 2,), kwargs

    add = Add()
    add.register_forward_pre_hook(double)
    add.register_forward_hook(hook)
    assert await add.acall(2) == -5


@pytest.mark.parametrize("hook", ASYNC_HOOKS)
def test_an_async_hook_runs_in_a_plain_call(hook):
    add = Add()
    add.register_forward_hook(hook)
    assert add(1) == -2


@pytest.mark.anyio
async def test_an_async_hook_in_a_plain_call_on_a_loop_is_refused_by_name():
    add = Add()
    add.register_forward_hook(anegate)
    with pytest.raises(EventLoopError, match=r"anegate on Add.*acall"):
        add(1)


def test_an_error_hook_sees_the_error_and_cannot_stop_it():
    add, seen = Add(), []
    add.register_forward_error_hook(lambda module, args, kwargs, error: seen.append(error) or 0)
    with pytest.raises(TypeError) as raised:
        add("one")
    assert seen == [raised.value]


def test_a_hooks_exception_propagates_and_stops_the_call():
    def guard(module, args, kwargs):
        raise PermissionError

    ran, seen = [], []
    step = nn.Lambda(ran.append)
    step.register_forward_pre_hook(guard)
    step.register_forward_error_hook(lambda *args: seen.append(type(args[-1])))
    with pytest.raises(PermissionError):
        step(1)
    assert (ran, seen) == ([], [PermissionError])


def test_a_failing_error_hook_keeps_the_first_error_as_context():
    add = Add()
    add.register_forward_error_hook(lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError) as raised:
        add("one")
    assert isinstance(raised.value.__context__, TypeError)


@pytest.mark.anyio
async def test_error_hooks_see_a_cancellation_and_cannot_swallow_it(caplog):
    seen = []

    async def clean_up(module, args, kwargs, error):
        await anyio.lowlevel.checkpoint()
        seen.append(type(error))

    step = nn.Lambda(anyio.sleep_forever)
    step.register_forward_error_hook(lambda *_: 1 / 0)
    step.register_forward_error_hook(clean_up)
    with anyio.CancelScope() as scope:
        scope.cancel()
        await step.acall()
    assert scope.cancelled_caught
    assert seen == [anyio.get_cancelled_exc_class()]
    assert "ZeroDivisionError" in caplog.text


@pytest.mark.parametrize("result", [5, (5,), ("ab", {}), ((1,), None)])
def test_a_pre_hooks_bad_result_is_explained(result):
    add = Add()
    add.register_forward_pre_hook(lambda *_: result)
    with pytest.raises(UsageError, match=r"not \(args, kwargs\)"):
        add(1)


@pytest.mark.parametrize("hook", [None, lambda module, args, output: output])
def test_a_hook_with_the_wrong_signature_is_refused_at_once(hook):
    with pytest.raises(UsageError, match=r"callable as \(module, args, kwargs, output\)"):
        Add().register_forward_hook(hook)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_hooks_go_with_a_copy_and_a_handle_removes_from_the_original_only(clone):
    add = Add()
    add.handle = add.register_forward_hook(negate)
    twin = clone(add)
    twin.handle.remove()
    assert (add(1), twin(1)) == (-2, -2)
    add.handle.remove()
    assert (add(1), twin(1)) == (2, -2)


class Scaled(Add):
    def __init__(self):
        self.factor = 2
        self.register_forward_hook(self.scale)

    def scale(self, module, args, kwargs, output):
        return output * self.factor


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_hook_that_is_a_method_follows_the_copy(clone):
    twin = clone(Scaled())
    twin.factor = 10
    assert twin(1) == 20


class Locked:
    def __init__(self):
        self.lock = threading.Lock()

    def __call__(self, *args): ...


def test_an_unpicklable_hook_is_named():
    def audit(*args): ...

    for hook, name in [(audit, "audit"), (Locked(), "Locked")]:
        add = Add()
        add.register_forward_hook(hook)
        with pytest.raises(UsageError, match=f"hook {name} cannot be pickled"):
            pickle.dumps(add)
