"""The routes. Every page is one document, whose scripts ask for JSON under `api/`."""

import json
from collections.abc import Callable
from functools import partial
from importlib.resources import files
from typing import Any, Protocol

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from msgflux.errors import ArgumentError, MsgfluxError, TapeError
from msgflux.ui._tapes import TapeGoneError
from msgflux.views.internal import viewer_script, viewer_style

Readers = dict[str, Callable[[QueryParams], object]]
Writers = dict[str, Callable[[Any], object]]

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
_MOST_BYTES = 2**20  # in the body of a request


class Site(Protocol):
    """What the pages show.

    Attributes:
        readers: By name under `api/`, the functions that answer a query.
        writers: Those that take a JSON body.
    """

    readers: Readers
    writers: Writers


def application(site: Site) -> Starlette:
    pages = files("msgflux.ui").joinpath("pages").iterdir()
    texts = {page.name: page.read_text("utf-8") for page in pages if page.name.endswith((*_TYPES,))}
    texts |= {"viewer.js": viewer_script(), "viewer.css": viewer_style()}

    async def file(request: Request) -> Response:
        name = request.path_params.get("name")
        name = name if name in texts else "index.html"  # which says so if it has no such page
        return Response(texts[name], media_type=_TYPES[name.rpartition(".")[2]])

    async def api(request: Request) -> Response:
        name = request.path_params["name"]
        try:
            if request.method == "POST" and name in site.writers:
                work = partial(site.writers[name], await _body(request))
            elif request.method != "POST" and name in site.readers:
                work = partial(site.readers[name], request.query_params)
            else:
                return _json({"title": "No such page", "message": "Go back to the list."}, 404)
            return await run_in_threadpool(lambda: _json(work()))
        except (MsgfluxError, OSError) as error:
            return _problem(error)

    routes = [
        Route("/api/{name}", api, methods=["GET", "POST"]),
        Route("/{name}", file),
        Route("/", file),
    ]
    return Starlette(routes=routes)


def number_in(query: QueryParams, name: str) -> int:
    text = query.get(name) or "0"
    if not (text.isascii() and text.isdigit() and len(text) < 20):
        raise ArgumentError("This page's address is damaged. Go back to the first page.")
    return int(text)


async def _body(request: Request) -> Any:
    body = bytearray()
    async for chunk in request.stream():
        if len(body := body + chunk) > _MOST_BYTES:
            raise ArgumentError(f"It is larger than the limit of {_MOST_BYTES >> 20} MiB.")
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        raise ArgumentError("The request's body is not JSON.") from None


def _problem(error: Exception) -> Response:
    if isinstance(error, TapeGoneError):
        title, status = "This tape is gone", 404
    elif isinstance(error, TapeError):
        title, status = "This file cannot be read", 422
    elif isinstance(error, OSError):
        title, status = "Cannot use the folder", 409
    else:
        title, status = "That did not work", 400
    return _json({"title": title, "message": str(error)}, status)


def _json(data: object, status: int = 200) -> Response:
    """In ASCII, since a tape's text may have lone surrogates."""
    return Response(json.dumps(data, separators=(",", ":")), status, media_type="application/json")
