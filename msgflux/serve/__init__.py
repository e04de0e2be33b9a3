"""Responses for Starlette and FastAPI. This package needs `pip install starlette`.

`_response` streams a call, and `_withheld` says what of it a client does not get.
"""

from msgflux.errors import MissingDependencyError

try:
    from msgflux.serve._response import EventStreamResponse
except ModuleNotFoundError as error:
    if (error.name or "").partition(".")[0] != "starlette":
        raise
    raise MissingDependencyError(
        "msgflux.serve needs Starlette. Run `pip install starlette`.", name="starlette"
    ) from error

__all__ = ["EventStreamResponse"]
