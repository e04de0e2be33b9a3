"""The one layer of retries around a model's requests."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from msgflux.basics.internal import count, number
from msgflux.bridge.internal import ASYNC
from msgflux.models._errors import ModelError
from msgflux.nn.internal import Backoff, retry
from msgflux.runtime import annotate

T = TypeVar("T")

_LONGEST_BACKOFF = 8.0


class Retries:
    def __init__(self, model: str, max_retries: int, backoff: float) -> None:
        self._model = model
        self._max_retries = count("max_retries", max_retries, 0)
        self._backoff = number("backoff", backoff)

    async def run(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Repeat `attempt` while it raises a retryable `ModelError`, within the bounds."""
        made = 0

        def numbered(number: int) -> Awaitable[T]:
            nonlocal made
            made = number
            if number > 1:
                annotate(**{"http.request.resend_count": number - 1})
            return attempt()

        def pause_after(number: int, error: Exception) -> float | None:
            backoff = Backoff(self._backoff, _LONGEST_BACKOFF)
            return backoff.pause(number, error) if isinstance(error, ModelError) else None

        try:
            attempts = self._max_retries + 1
            return await retry(
                numbered, ASYNC, name=self._model, attempts=attempts, pause_after=pause_after
            )
        except ModelError as error:
            if error.retryable and self._max_retries:
                error.retryable = False  # or an outer Retry would multiply the attempts
                asked = error.retry_after or 0
                wait = f" The server asks for a wait of {asked:.0f} s." if asked >= 1 else ""
                error.args = (f"{error}{wait} Gave up after attempt {made}.",)
            raise
