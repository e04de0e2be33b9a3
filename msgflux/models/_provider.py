"""The module that calls a model in its provider's own API, through pydantic-ai."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pydantic import SecretStr

from msgflux.basics.internal import positive
from msgflux.errors import MissingDependencyError
from msgflux.http.internal import ClosableModule
from msgflux.models._answers import Request, answer
from msgflux.models._attributes import request_attributes
from msgflux.models._messages import Reply, ToolSpec
from msgflux.models._retries import Retries
from msgflux.models._wire import Messages
from msgflux.nn.internal import Args, Kwargs

if TYPE_CHECKING:
    from pydantic_ai.models import Model

    from msgflux.models._provider_client import ProviderClient

_NO_PART_OF_THE_ANSWER = ("extra_headers", "timeout", "request_timeout", "first_event_timeout")
_IN_SPANS = {"google": "gcp.gemini", "google-cloud": "gcp.vertex_ai", "bedrock": "aws.bedrock"}


class ProviderModel(ClosableModule):
    """Calls Anthropic, Gemini, OpenAI's Responses API, or any other model that pydantic-ai knows.

    It is called as `ChatModel` is, and streams, retries and fails as that does. It needs
    `pip install "pydantic-ai-slim[anthropic]"`, or the extra of another provider.

    Args:
        model: A name such as `"anthropic:claude-sonnet-5-5"`, or a model object of pydantic-ai
            that nothing else uses.
        api_key: For a name. By default, the provider's variable, such as `ANTHROPIC_API_KEY`.
        base_url: For a name, another server of that API. It gets no key but `api_key`.
        timeout: Seconds for one attempt, to its last byte. `None` for no deadline.
        max_retries: How many times to try again after a transient failure.
        backoff: The first pause between attempts, in seconds. It doubles, up to 8, with jitter.
        **settings: pydantic-ai's model settings, such as `temperature`, `max_tokens`, `thinking`
            or `anthropic_thinking`.
    """

    idempotent = True
    _client: "ProviderClient"

    def __init__(
        self,
        model: "str | Model",
        *,
        api_key: str | SecretStr | None = None,
        base_url: str | None = None,
        timeout: float | None = 600,
        max_retries: int = 2,
        backoff: float = 0.5,
        **settings: Any,
    ) -> None:
        try:
            from msgflux.models import _provider_attempt, _provider_client  # late: it is optional
        except ImportError as error:
            raise MissingDependencyError(
                'ProviderModel needs pydantic-ai. Run `pip install --upgrade "pydantic-ai-slim'
                '[anthropic]"`, with your provider in the brackets.',
                name="pydantic_ai",
            ) from error
        deadline = None if timeout is None else positive("timeout", timeout)
        self._client = _provider_client.ProviderClient(model, api_key, base_url, deadline, settings)
        self._attempt = _provider_attempt.attempt
        self._retries = Retries(self.model, max_retries, backoff)

    @property
    def model(self) -> str:
        """The name by which the provider knows the model."""
        return self._client.name

    def settings(self) -> dict[str, Any]:
        """The provider, the model's name and its settings, less headers and timeouts."""
        settings = self._client.settings.items()
        stated = {name: value for name, value in settings if name not in _NO_PART_OF_THE_ANSWER}
        return {"provider": self._client.provider, "model": self.model, **stated}

    def call_attributes(self, args: Args, kwargs: Kwargs) -> dict[str, Any]:
        """The operation, the provider, the model and its sampling settings."""
        provider = _IN_SPANS.get(self._client.provider, self._client.provider)
        return request_attributes("chat", provider, self.model, self._client.settings)

    async def aforward(
        self,
        messages: Messages,
        *,
        tools: Sequence[ToolSpec] = (),
        output_schema: dict[str, Any] | None = None,
    ) -> Reply:
        """Ask for the next message. The arguments and errors are those of `ChatModel`."""
        return await answer(self._send, messages, tools, output_schema)

    async def _send(self, request: Request) -> Reply:
        return await self._retries.run(lambda: self._attempt(self._client, request))

    def extra_repr(self) -> str:
        return repr(f"{self._client.provider}:{self.model}")
