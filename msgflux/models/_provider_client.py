"""A model of pydantic-ai: how it is made, its keys, and its connections.

An SDK's connections belong to one asyncio loop, so all requests run on the background loop.
"""

import inspect
import os
import weakref
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from contextvars import Context
from typing import Any, Self

import httpx
from pydantic import SecretStr
from pydantic_ai.exceptions import UserError
from pydantic_ai.models import Model, infer_model
from pydantic_ai.providers import Provider, infer_provider, infer_provider_class
from pydantic_ai.settings import ModelSettings

from msgflux.bridge.internal import (
    background_loop,
    reset_after_fork,
    run_in_background,
    run_on_loop,
)
from msgflux.errors import ArgumentError, MissingDependencyError, UsageError
from msgflux.http.internal import Endpoint
from msgflux.models._errors import ModelError
from msgflux.models._keys import key_for, owns_the_environments_key
from msgflux.models._refusals import Refusals
from msgflux.values.internal import DEFAULT_POLICY, Secret

_NO_KEY = "no-key"  # without one, an SDK would send the key that it finds in the environment
_NAME = 'Write "provider:model", such as "anthropic:claude-sonnet-5-5"'


class ProviderClient:
    """A deep copy shares it. A named model is made at its first request, so a replay needs no key.

    Attributes:
        provider: Such as `"anthropic"`.
        name: The model's name there.
        settings: The model object's own, under those that were given.
    """

    def __init__(
        self,
        model: str | Model,
        api_key: str | SecretStr | None,
        base_url: str | None,
        timeout: float | None,
        settings: Mapping[str, Any],
    ) -> None:
        self._given, self._base_url, self.timeout = model, base_url, timeout
        self._key = None if api_key is None else key_for(base_url, api_key).secret
        self.settings = _checked(settings)
        # An SDK takes an empty address for its provider's, and would send the key there.
        self._endpoints = [] if base_url is None else [Endpoint(base_url, None)]
        if isinstance(model, str):
            self.provider, _, self.name = model.partition(":")
            keys = [self._provider_class().credential_from_env()]
        elif not isinstance(model, Model):
            raise UsageError(f"A {type(model).__name__} is no model of pydantic-ai. {_NAME}.")
        elif api_key is None and base_url is None:
            self.provider, self.name = model.system, model.model_name
            self.settings = {**(model.settings or {}), **self.settings}
            keys = list(_keys_of(model))
            _refuse_to_leak(model, keys)
            self._hide_keys_in_address(model)
        else:
            raise ArgumentError("A model object takes its api_key and base_url from its provider=.")
        headers = self.settings.get("extra_headers", {}).items()
        keys += [value for name, value in headers if DEFAULT_POLICY.hides(name)]
        self._secrets = [secret for secret in (self._key, *map(_secret, keys)) if secret]
        self._used_by: int | None = None  # the process, once a model object has made a request
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._model: Model | None = None
        self._kept_open: AsyncExitStack | None = None

    def __str__(self) -> str:
        return f"The model {self.name!r} of {self.provider}"

    @property
    def refusals(self) -> Refusals:
        unsent = self._base_url is not None and self._key is None
        return Refusals(
            str(self),
            self._secrets[0] if self._secrets else Secret(""),
            if_unauthorised="With base_url, no key is sent but api_key. Pass that."
            if unsent
            else "Check that the API key is one for this provider and model.",
            if_not_found="Check the model's name, and any base_url.",
        )

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[Model]:
        """The model. It is entered once more, so that its connections outlast this request."""
        if self._model is None:
            self._claim_for_process()
            self._model = self._make()
        async with self._model as model:
            if self._kept_open is None:
                kept = self._kept_open = AsyncExitStack()
                weakref.finalize(self, _close_soon, kept, os.getpid()).atexit = False
                await kept.enter_async_context(model)
            yield model

    async def aclose(self) -> None:
        kept, self._kept_open = self._kept_open, None
        if kept is not None:
            await run_in_background(kept.aclose)

    def close(self) -> None:
        run_on_loop(self.aclose, "Closing a model")

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        if not isinstance(self._given, str):
            raise UsageError(
                "A model object of pydantic-ai cannot be pickled. Give ProviderModel a name, with "
                "api_key= and base_url= if need be."
            )
        key = self._key and self._key.text
        return type(self), (self._given, key, self._base_url, self.timeout, self.settings)

    def _claim_for_process(self) -> None:
        """Two processes on one connection would read each other's answers."""
        if isinstance(self._given, str):
            return
        if self._used_by not in (None, os.getpid()):
            raise UsageError(
                f"{self} was used before this process was forked, so its connections are the "
                "parent's. Make the model object after the fork, or give ProviderModel a name."
            )
        self._used_by = os.getpid()

    def _provider_class(self) -> type[Provider[Any]]:
        if not (self.provider and self.name):
            raise ArgumentError(f"{self._given!r} names no provider and model. {_NAME}.")
        try:
            kind = infer_provider_class(self.provider)
        except ImportError as error:
            raise MissingDependencyError(str(error), name=self.provider) from error
        except ValueError:
            raise ArgumentError(
                f"pydantic-ai knows no provider {self.provider!r}. {_NAME}. For a server of the "
                "OpenAI API, use ChatModel."
            ) from None
        is_gateway = "/" in self.provider  # its class is that of the provider behind it
        taken = () if is_gateway else inspect.signature(kind).parameters
        if refused := self._options().keys() - taken:
            raise ArgumentError(
                f"{self.provider} takes no {min(refused)}. Pass a model object that is set up "
                "as you need."
            )
        return kind

    def _options(self) -> dict[str, str]:
        if self._key is None and self._base_url is None:
            return {}
        address = {} if self._base_url is None else {"base_url": self._base_url}
        return {"api_key": (self._key and self._key.text) or _NO_KEY, **address}

    def _make(self) -> Model:
        options = self._options()
        try:
            model = infer_model(
                self._given,
                (lambda _: self._provider_class()(**options)) if options else infer_provider,
            )
        except UserError as error:
            variable = next(iter(self._provider_class().credential_env_vars), None)
            if variable is None or variable not in str(error):
                raise ModelError(f"{self} cannot be set up: {error}") from None
            raise ModelError(
                f"{self} needs an API key. Pass api_key=, or set {variable}."
            ) from None
        self._secrets += filter(None, map(_secret, _keys_of(model)))
        self._hide_keys_in_address(model)
        return model

    def _hide_keys_in_address(self, model: Model) -> None:
        """While an `Endpoint` lives, the keys in its URL are redacted everywhere."""
        with suppress(ArgumentError):  # not every model has an HTTP address
            self._endpoints.append(Endpoint(model.base_url or "", None))


def address_of(model: Model) -> httpx.URL:
    return httpx.URL(model.base_url or "")


def kinds_of(model: Model) -> set[str]:
    """The names of its classes. To import one would need its SDK."""
    return {kind.__name__ for kind in type(model).__mro__}


def _secret(key: object) -> Secret | None:
    return Secret(key) if isinstance(key, str) and key else None


def _keys_of(model: Model) -> Iterator[Any]:
    """Where the SDKs keep them. Google's has an inner client."""
    client = getattr(model.provider, "client", None)
    for holder in client, getattr(client, "_api_client", None):
        yield from (getattr(holder, name, None) for name in ("api_key", "auth_token"))


def _refuse_to_leak(model: Model, keys: list[Any]) -> None:
    """OpenAI's SDK takes the key from the environment, whatever server it is pointed at."""
    key = os.environ.get("OPENAI_API_KEY")
    if key and key in keys and not owns_the_environments_key(model.base_url or ""):
        raise ArgumentError(
            f"This model would send OPENAI_API_KEY to {address_of(model).host}. Give its provider "
            "that server's own api_key, or set OPENAI_BASE_URL to that server."
        )


def _checked(settings: Mapping[str, Any]) -> dict[str, Any]:
    """pydantic-ai passes over a misspelt setting. A provider's own begin with its name."""
    for name in settings.keys() - ModelSettings.__annotations__.keys():
        try:
            with suppress(ImportError):
                infer_provider_class(name.partition("_")[0])
        except ValueError:
            known = ", ".join(sorted(ModelSettings.__annotations__))
            raise ArgumentError(
                f"There is no setting {name!r}. There are {known}, and those that begin with a "
                "provider's name."
            ) from None
    return {name: value for name, value in settings.items() if value is not None}


def _close_soon(stack: AsyncExitStack, pid: int) -> None:
    if os.getpid() == pid:  # a fork must leave its parent's connections alone
        loop = background_loop()
        loop.call_soon(lambda: loop.spawn(stack.aclose, Context()))
