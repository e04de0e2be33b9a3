"""A response comes back from a file as it was, but for its secrets."""

import pickle
import sys

import httpx
import httpx2
import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.errors import ReplayMismatch, TapeError
from msgflux.http import HTTP
from tests.support.effects import App, Service
from tests.support.exact import loaded, outside, record, replayed, saved, stored
from tests.support.steps import Flaky
from tests.support.values import same


@pytest.mark.parametrize("library", [httpx, httpx2], ids=lambda library: library.__name__)
def test_a_response_comes_back_from_its_own_library(library, server):
    def count_down(exchange):
        if left := int(exchange.path[1:]):
            return exchange.reply(b"", 302, {"Location": f"/{left - 1}"})
        return exchange.reply("é".encode("latin-1"), 201)

    server.handler = count_down
    options = {"follow_redirects": True, "default_encoding": "latin-1", "trust_env": False}
    with library.Client(**options) as client:
        response = client.get(f"{server.url}/20")
    found = replayed(response)
    for name in ("status_code", "text", "elapsed", "headers", "url", "reason_phrase"):
        assert same(getattr(found, name), getattr(response, name)), name
    assert [one.url for one in found.history] == [one.url for one in response.history]


def test_a_response_of_the_http_module_has_its_elapsed_time(server):
    module = nn.Sequential(HTTP(server.url), lambda response: response.elapsed)
    tape, elapsed = record(module, "GET", "/")
    assert tape.replay(module) == elapsed


def test_a_response_of_httpx2_is_refused_until_that_is_imported(monkeypatch):
    module = outside(lambda: httpx2.Response(200))
    tape, _ = record(module)
    monkeypatch.delitem(sys.modules, "httpx2")
    assert tape.entries[0].output.status_code == 200
    with pytest.raises(TapeError, match="Import httpx2"):
        tape.replay(module)


def unmarked(form):
    """Without the marks of redaction, which text that is already redacted does not get."""
    if isinstance(form, list):
        return [unmarked(item) for item in form]
    if not isinstance(form, dict):
        return form
    if form.get("$") == "redacted":
        return unmarked(form.get("value", "[redacted]"))
    return {key: unmarked(item) for key, item in form.items()}


def test_a_response_with_a_password_in_its_url_is_recorded_again_as_it_was():
    request = httpx.Request("GET", "https://ann:hunter2@example.com/?key=abc")
    response = httpx.Response(200, request=request, json={"token": "abc"})
    assert unmarked(stored(replayed(response))) == unmarked(stored(response))


@pytest.mark.parametrize("library", [httpx, httpx2], ids=lambda library: library.__name__)
@pytest.mark.parametrize(
    "read",
    [
        lambda response: response.headers["x-auth-token"],
        lambda response: response.headers.copy().get("x-auth-token"),
        lambda response: dict(response.headers),
        lambda response: response.headers.raw,
        lambda response: response.cookies,
        pickle.dumps,
    ],
)
def test_a_redacted_header_counts_only_once_it_is_read(library, read):
    headers = {"X-Auth-Token": "abc", "Set-Cookie": "id=1", "ETag": "7"}
    request = library.Request("GET", "https://example.com")
    answer = library.Response(200, headers=headers, json=1, request=request)

    def body(self):
        response = self.check(self.fetch())
        assert (response.raise_for_status().json(), response.headers["etag"]) == (1, "7")
        self.look(response)
        return self.store()

    app = App(body, fetch=outside(lambda: answer), check=Flaky(KeyError()), store=Service())
    tape, _ = record(app)
    app.look = read
    with pytest.raises(ReplayMismatch, match="a response's header"):
        tape.resume(app)
    assert app.store.calls == []
    app.look = lambda response: None
    with mf.Tape(values=True) as again:
        assert tape.resume(app) == "None#1"
    [fetch] = loaded(saved(again)).find("fetch")
    assert fetch.output.headers.multi_items()[0] == ("x-auth-token", "[redacted]")
