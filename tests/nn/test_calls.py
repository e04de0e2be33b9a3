"""`m(...)` and `acall`, and how each falls back to the other."""

import contextvars
import functools
import inspect
import threading

import httpx
import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.errors import EventLoopError, UsageError


class Thread(nn.Module):
    def forward(self):
        return threading.current_thread()


class AsyncOnly(nn.Module):
    async def aforward(self, x):
        return x + 1


class Client(nn.Module):
    def __init__(self, url):
        self.url = url

    def forward(self, path):
        with httpx.Client(trust_env=False) as client:
            return "sync", client.get(self.url + path).json()["path"]


class AsyncClient(Client):
    async def aforward(self, path):
        async with httpx.AsyncClient(trust_env=False) as client:
            return "async", (await client.get(self.url + path)).json()["path"]


def test_api_clients_answer_plain_calls(server):
    assert Client(server.url)("/a") == ("sync", "/a")
    assert AsyncClient(server.url)("/b") == ("sync", "/b")


@pytest.mark.anyio
async def test_api_clients_answer_acall(server):
    assert await Client(server.url).acall("/a") == ("sync", "/a")
    assert await AsyncClient(server.url).acall("/b") == ("async", "/b")


@pytest.mark.asyncio
async def test_acall_is_a_coroutine_function():
    assert inspect.iscoroutinefunction(AsyncOnly().acall)
    assert await AsyncOnly().acall(1) == 2


@pytest.mark.anyio
async def test_only_a_blocking_forward_leaves_the_loop():
    class Inline(Thread):
        blocking = False

    assert await Thread().acall() is not threading.current_thread()
    assert await Inline().acall() is threading.current_thread()


@pytest.mark.anyio
async def test_the_fallback_thread_has_the_callers_context():
    variable = contextvars.ContextVar("variable")
    variable.set("caller's")
    assert await nn.Lambda(variable.get).acall() == "caller's"


@pytest.mark.anyio
async def test_a_later_forward_is_not_bypassed():
    class Guarded(AsyncOnly):
        def forward(self, x):
            return -super().forward(x)

    assert await Guarded().acall(1) == -2


def test_an_async_module_works_from_plain_code():
    assert AsyncOnly()(1) == 2


@pytest.mark.anyio
async def test_an_async_module_refuses_a_plain_call_on_a_loop():
    with pytest.raises(EventLoopError, match=r"AsyncOnly.*acall"):
        AsyncOnly()(1)


@pytest.mark.anyio
@pytest.mark.parametrize("watched", [False, True])
async def test_any_keyword_reaches_forward(watched):
    class Echo(nn.Module):
        def forward(self, /, **kwargs):
            return kwargs

    class AsyncEcho(nn.Module):
        async def aforward(self, /, **kwargs):
            return kwargs

    names = ["self", "module", "name", "args", "kwargs", "timeout", "mode", "function", "stamp"]
    kwargs = dict.fromkeys(names, 1)
    with mf.ExecutionContext(hooks=[mf.Tape(values=True)] * watched):
        for module in (Echo(), AsyncEcho(), nn.Sequential(Echo()), nn.Lambda(dict)):
            assert await module.acall(**kwargs) == kwargs
            assert await nn.Lambda(functools.partial(module, **kwargs)).acall() == kwargs


async def _async(self): ...
def _plain(self): ...
def _generator(self):
    yield


async def _async_generator(self):
    yield


@pytest.mark.parametrize(
    ("body", "fix"),
    [
        ({"forward": _async}, "Name it `async def aforward`"),
        ({"aforward": _plain}, "Write `async def aforward`"),
        ({"forward": _generator}, "mf.emit"),
        ({"aforward": _async_generator}, "mf.aemit"),
        ({"blocking": "no"}, "blocking must be True or False"),
        ({"external": _plain}, "external must be True or False"),
    ],
)
def test_a_wrong_definition_is_refused_with_the_fix(body, fix):
    with pytest.raises(UsageError, match=fix):
        type("Wrong", (nn.Module,), body)


def test_a_decorated_aforward_is_accepted():
    def decorate(method):
        return functools.wraps(method)(lambda self, x: method(self, x * 10))

    class Decorated(nn.Module):
        aforward = decorate(AsyncOnly.aforward)

    assert Decorated()(1) == 11


def test_flags_on_an_instance_must_be_bools():
    with pytest.raises(UsageError, match="external must be True or False"):
        Thread().external = Thread()


def test_a_module_with_no_body_says_so():
    with pytest.raises(UsageError, match="forward or aforward"):
        nn.Module()()


def test_stop_iteration_leaves_a_watched_call_as_itself():
    class Next(nn.Module):
        def forward(self, iterator):
            return next(iterator)

    with mf.Tape(), pytest.raises(StopIteration):
        Next()(iter(()))


async def _double(x):
    return 2 * x


class _Doubler:
    async def __call__(self, x):
        return 2 * x


AWAITED = [
    lambda x: _double(x),
    functools.partial(_double),
    _Doubler(),
    functools.partial(_Doubler()),
]


@pytest.mark.anyio
async def test_every_kind_of_async_callable_is_awaited_as_a_step():
    assert await nn.Sequential(*AWAITED).acall(1) == 16


def test_every_kind_of_async_callable_is_awaited_in_a_plain_call():
    assert nn.Sequential(*AWAITED)(1) == 16


def test_chaining_builds_one_flat_sequential():
    chain = str.strip >> nn.Lambda(int) >> AsyncOnly() >> abs
    assert [step.name for step in chain] == ["strip", "int", "AsyncOnly", "abs"]
    assert chain(" -3 ") == 2
    assert chain[1:3]("4") == 5


def test_chaining_refuses_to_drop_the_hooks_of_a_sequential():
    first = nn.Sequential(abs)
    first.register_forward_hook(lambda module, args, kwargs, output: output + 1)
    with pytest.raises(UsageError, match=r"nn\.Sequential\(left, right\)"):
        first >> str


def test_a_module_behind_a_partial_or_a_method_stays_in_the_tree():
    inner = nn.Linear(1, 1, bias=False)
    for step in (functools.partial(inner), inner.acall):
        assert list(nn.Sequential(step).state_dict()) == ["0.module.weight"]


@pytest.mark.anyio
@pytest.mark.parametrize("blocking", [False, True])
async def test_a_coroutine_never_becomes_the_output(blocking):
    class Forgetful(nn.Module):
        def forward(self):
            return AsyncOnly().acall(1)

    module = Forgetful()
    module.blocking = blocking
    for observers in ([], [mf.Tape()]):
        with mf.ExecutionContext(hooks=observers):
            with pytest.raises(UsageError, match="async def aforward"):
                module()
            with pytest.raises(UsageError, match="async def aforward"):
                await module.acall()


def test_an_empty_sequential_returns_its_argument():
    assert nn.Sequential()(3) == 3
    with pytest.raises(UsageError, match="one argument"):
        nn.Sequential()(1, 2)


@pytest.mark.parametrize(
    ("step", "message"),
    [(3, "not int"), (Thread, r"Write Thread\(...\)"), (_generator, "generator")],
)
def test_a_bad_step_is_refused(step, message):
    with pytest.raises(UsageError, match=message):
        nn.Sequential(step)
