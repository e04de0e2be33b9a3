"""Many calls at once: several branches on one input, or one step on many items."""

from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Mapping, Sized
from contextlib import nullcontext
from typing import Any

from msgflux.basics.internal import count
from msgflux.bridge.internal import ASYNC
from msgflux.errors import ArgumentError
from msgflux.nn._module import Module
from msgflux.nn.flow._base import call_step
from msgflux.nn.flow._fan_out import fan_out
from msgflux.nn.flow._lambda import as_branches, as_step
from msgflux.runtime.internal import Label, Position


class Parallel(Module):
    """Gives the same arguments to every branch, and runs them at once.

    A failure cancels the other branches, waits for them, and is raised as itself.

    Args:
        *branches: Modules or functions, for a tuple of results. Or one dict of them, for a dict.
        return_exceptions: Put a branch's exception in its place, and let the others finish.
    """

    _unnamed = "branches"

    def __init__(
        self,
        *branches: Callable[..., Any] | Mapping[str, Callable[..., Any]],
        return_exceptions: bool = False,
    ) -> None:
        self.branches: list[Module] | dict[str, Module]
        if len(branches) == 1 and isinstance(named := branches[0], Mapping):
            if bad := [key for key in named if not isinstance(key, str) or not key or "." in key]:
                raise ArgumentError(
                    f"A key is part of a path, so it is text without dots: {bad[0]!r}."
                )
            self.branches = dict(zip(named, as_branches("Parallel", named.values()), strict=True))
        else:
            self.branches = as_branches("Parallel", branches)
        self.return_exceptions = return_exceptions

    async def aforward(self, /, *args: Any, **kwargs: Any) -> Any:
        """The branches' results, in their order."""

        def run(label: Label, branch: Module) -> Awaitable[Any]:
            call = call_step(branch, ASYNC, args, kwargs, Position("branch", label))
            return _result_or_error(call) if self.return_exceptions else call

        if not isinstance(self.branches, dict):
            return tuple(await fan_out("branch", run, list(self.branches)))
        branches = dict(self.branches)
        results = await fan_out("branch", run, branches.values(), labels=branches)
        return dict(zip(branches, results, strict=True))


class Map(Module):
    """Runs a step on each item, several at a time, and gives a list in the items' order.

    A failure cancels the other calls, waits for them, and is raised as itself.

    Args:
        step: A module or a function.
        limit: How many calls run at once. An item is read only when there is room for it.
        return_exceptions: Put an item's exception in its place, and go on.
        progress: Show a progress bar.
    """

    def __init__(
        self,
        step: Callable[..., Any],
        limit: int = 16,
        *,
        return_exceptions: bool = False,
        progress: bool = False,
    ) -> None:
        self.step = as_step(self, step)
        self.limit = count("limit", limit)
        self.return_exceptions = return_exceptions
        self.progress = progress

    async def aforward(
        self, items: Iterable[Any] | AsyncIterable[Any], /, *args: Any, **kwargs: Any
    ) -> list[Any]:
        """Any further arguments go to every call, after its item."""

        async def run(label: Label, item: Any) -> Any:
            call = call_step(self.step, ASYNC, (item, *args), kwargs, Position("item", label))
            result = await (_result_or_error(call) if self.return_exceptions else call)
            if bar is not None:
                bar.update()
            return result

        with self._bar(items) as bar:
            return await fan_out("item", run, items, limit=self.limit)

    def _bar(self, items: object) -> Any:
        if not self.progress:
            return nullcontext()
        from tqdm import tqdm  # late, since few ask for a bar

        return tqdm(total=len(items) if isinstance(items, Sized) else None, desc=self.step.name)

    def extra_repr(self) -> str:
        return f"limit={self.limit}"


async def _result_or_error(call: Awaitable[Any]) -> Any:
    try:
        return await call
    except Exception as error:
        return error
