"""The certificate authorities to trust: those that the environment names, or else certifi's."""

import functools
import os
import ssl
from contextlib import suppress

import anyio
import anyio.to_thread
import httpx

from msgflux.bridge.internal import Permits, Ticket
from msgflux.errors import ArgumentError


class Certificates:
    """An SSL context, built once and off the loop, as loading certificates is slow."""

    def __init__(self, file: str | None, folder: str | None) -> None:
        self._file, self._folder = file, folder
        self._context: ssl.SSLContext | None = None
        self._one_builder = Permits(1, lasting=True)

    async def context(self) -> ssl.SSLContext:
        ticket = Ticket(self._one_builder)
        await ticket.acquire()
        try:
            return self._context or await anyio.to_thread.run_sync(
                self._build, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(1)
            )
        finally:
            ticket.release()

    def _build(self) -> ssl.SSLContext:
        if not (self._file or self._folder):
            self._context = httpx.create_ssl_context(trust_env=False)
            return self._context
        try:
            self._context = ssl.create_default_context(cafile=self._file, capath=self._folder)
        except OSError as error:
            raise ArgumentError(
                f"No certificates could be read from {self._file or self._folder} ({error}). "
                "Correct or unset SSL_CERT_FILE and SSL_CERT_DIR."
            ) from None
        return self._context


def trusted_certificates() -> Certificates:
    """Those of the environment as it is now. Equal settings share them, until the file changes."""
    file = os.environ.get("SSL_CERT_FILE") or None
    folder = None if file else os.environ.get("SSL_CERT_DIR") or None
    return _shared(file, folder, _modified(file))


@functools.lru_cache(maxsize=8)
def _shared(file: str | None, folder: str | None, modified: int | None) -> Certificates:
    return Certificates(file, folder)


def _modified(file: str | None) -> int | None:
    with suppress(OSError):
        return os.stat(file).st_mtime_ns if file else None
    return None
