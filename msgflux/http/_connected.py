"""The base of the modules that keep connections."""

from __future__ import annotations

from typing import Self

from msgflux.bridge.internal import refuse_to_stall
from msgflux.http._pool import Pool
from msgflux.nn import Module


class Connected(Module):
    """An external module with a pool of connections, which `close` or a `with` block closes."""

    external = True
    _pool: Pool

    async def aclose(self) -> None:
        """Close the connections of every loop, and the `transport` if one was given.

        A connection in use is closed when its request ends. A later call opens a new one.
        """
        await self._pool.aclose()

    def close(self) -> None:
        """`aclose`, for plain code."""
        refuse_to_stall(f"{self.name}.close()", "await module.aclose()")
        self._pool.close()

    def __enter__(self) -> Self:
        refuse_to_stall(f"Leaving `with {self.name}(...)`", "async with")
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()
