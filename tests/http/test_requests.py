"""What is sent, what comes back, and what stays secret."""

import base64
import copy
import gc
import gzip
import pickle
import random
import re
import time
import tracemalloc
import zlib

import httpx
import pytest
from pydantic import SecretStr

import msgflux as mf
import msgflux.nn as nn
from msgflux.errors import ArgumentError, EventLoopError, UsageError
from msgflux.http import HTTP, DecodingError, ResponseTooLargeError, StatusError

pytestmark = pytest.mark.anyio

TEXT = b"a line of text\n" * 1000
NOWHERE = httpx.MockTransport(lambda request: pytest.fail("nothing should be sent"))


async def test_a_request_carries_its_arguments_and_returns_a_read_response(server):
    api = HTTP(f"{server.url}/v1", headers={"X-Team": "a", "X-Mode": "slow"})
    response = await api.acall(
        "post", "/search", params={"q": "é &"}, json={"n": 1}, headers={"x-mode": "fast"}
    )
    method, path, headers, body = server.requests[0]
    assert (method, path, body) == ("POST", "/v1/search?q=%C3%A9+%26", b'{"n":1}')
    assert (headers["X-Team"], headers.get_all("X-Mode")) == ("a", ["fast"])
    assert type(response) is httpx.Response
    assert response.json() == pickle.loads(pickle.dumps(response)).json() == {"path": path}
    assert response.is_closed
    assert response.elapsed.total_seconds() > 0
    assert response.num_bytes_downloaded == len(response.content)


@pytest.mark.parametrize(
    ("base", "url", "params", "sent"),
    [
        ("/v1/", "a", None, "/v1/a"),
        ("/hook", "", None, "/hook"),
        ("", "/a?x=1&y=2#top", {"y": [3, 4]}, "/a?x=1&y=3&y=4"),
        ("/v1?version=2&key=a%2Fb", "/a", {"q": 1}, "/v1/a?version=2&key=a%2Fb&q=1"),
        ("/v1?version=2", "{origin}/v1/a?version=2&page=2", None, "/v1/a?version=2&page=2"),
        ("/v1", "//other.invalid/a", None, "/v1/other.invalid/a"),
        ("", "/a?next=http://other.invalid", None, "/a?next=http://other.invalid"),
    ],
)
def test_urls_are_joined(base, url, params, sent):
    origin = "http://api.invalid"
    api = HTTP(origin + base, transport=httpx.MockTransport(lambda request: httpx.Response(200)))
    assert api("GET", url.format(origin=origin), params=params).url == origin + sent


def test_forms_files_and_raw_content(server):
    with HTTP(server.url) as api:
        api("POST", "/", data={"a": "b c"})
        api("PUT", "/", content=b"\x00raw")
        api("POST", "/", files={"upload": ("a.txt", b"the file")})
    form, raw, upload = (body for *_, body in server.requests)
    assert (form, raw) == (b"a=b+c", b"\x00raw")
    assert b"\r\n\r\nthe file\r\n" in upload


async def test_nothing_passes_from_one_request_to_the_next(server):
    server.handler = lambda exchange: exchange.reply({}, headers={"Set-Cookie": "user=first"})
    api = HTTP(server.url)
    first = await api.acall("GET", "/", headers={"X-User": "first"})
    await api.acall("GET", "/")
    assert first.cookies["user"] == "first"
    assert not {"Cookie", "X-User"} & set(server.requests[1][2])
    assert "network_stream" not in first.extensions
    assert server.accepted == 1


async def test_a_redirect_is_returned(server):
    server.handler = lambda exchange: exchange.reply(b"", 302, {"Location": "/next"})
    assert (await HTTP(server.url).acall("GET", "/")).headers["location"] == "/next"
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    "url", ["https://other.invalid/a", "http://api.invalid/a", "https://api.invalid:444/a"]
)
def test_another_origin_is_refused(url):
    with pytest.raises(ArgumentError, match="Make another HTTP"):
        HTTP("https://api.invalid", transport=NOWHERE)("GET", url)


@pytest.mark.parametrize(
    "clone", [lambda x: x, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
async def test_credentials_are_sent_but_never_shown_or_taped(server, clone):
    markers = [f"{word}-marker" for word in ("password", "query", "bearer", "key", "cookie", "own")]
    server.handler = lambda exchange: exchange.reply({"echo": " ".join(markers)})
    api = clone(
        HTTP(
            server.url.replace("//", "//user:password-marker@") + "?key=query-marker",
            headers={
                "Proxy-Authorization": "Bearer bearer-marker",
                "X-Shop-Key": "key-marker",
                "Cookie": "a=1; b=cookie-marker",
                "X-Plain": SecretStr("own-marker"),
            },
        )
    )
    with mf.Tape(values=True) as tape:
        response = await api.acall("GET", "/")
    _, path, headers, _ = server.requests[0]
    assert path == "/?key=query-marker"
    assert headers["Authorization"] == "Basic dXNlcjpwYXNzd29yZC1tYXJrZXI="
    assert (headers["X-Shop-Key"], headers["X-Plain"]) == ("key-marker", "own-marker")
    assert tape.entries[0].output.json() == {"echo": " ".join(["[redacted]"] * 6)}
    assert "marker" not in f"{api!r} {vars(api)} {tape} {tape.entries[0].output.url}"
    assert "password" not in str(response.url)


async def test_the_call_is_annotated_and_carries_trace_headers(server):
    class Tracing(mf.ForwardHooks):
        def _propagate(self, headers):
            headers["traceparent"] = "00-parent"

    api = HTTP(server.url)
    with mf.ExecutionContext(hooks=[Tracing()]), mf.Tape() as tape:
        await api.acall("get", "/a", params={"q": "private"})
    assert api.external
    assert server.requests[0][2]["traceparent"] == "00-parent"
    assert tape.entries[0].attributes == {
        "otel.name": "GET",
        "otel.kind": "client",
        "http.request.method": "GET",
        "server.address": "127.0.0.1",
        "server.port": server.server_port,
        "http.response.status_code": 200,
    }


@pytest.mark.parametrize(
    ("options", "error", "named"),
    [
        ({"base_url": "api.invalid"}, ArgumentError, "base_url"),
        ({"base_url": "http://user:marker/x@api.invalid"}, ArgumentError, "base_url"),
        ({"base_url": None}, UsageError, "base_url"),
        ({"timeout": -1}, ArgumentError, "timeout"),
        ({"max_connections": 0}, ArgumentError, "max_connections"),
        ({"max_response_bytes": 0}, ArgumentError, "max_response_bytes"),
        ({"transport": httpx.BaseTransport()}, UsageError, "transport"),
        ({"headers": {"X-Key": "marker\n"}}, ArgumentError, "X-Key"),
        ({"headers": {"X-Key": None}}, UsageError, "X-Key"),
        ({"headers": {"X-Key: marker": ""}}, ArgumentError, "name"),
    ],
)
def test_bad_options_are_refused_by_name(options, error, named):
    with pytest.raises(error, match=named) as caught:
        HTTP(**{"base_url": "http://api.invalid", **options})
    assert "marker" not in str(caught.value)


@pytest.mark.parametrize(
    ("args", "kwargs", "named"),
    [
        (("/search", "GET"), {}, "method comes first"),
        (("GET", "/a\n"), {}, "URL is not valid"),
        (("GET", "/"), {"headers": {"X-A": "a\r\nX-B: b"}}, "X-A"),
        (("POST", "/"), {"json": {1, 2}}, "cannot be encoded"),
        (("POST", "/"), {"content": iter([b"a"])}, "async iterable"),
    ],
)
def test_bad_requests_are_refused(args, kwargs, named):
    with pytest.raises(mf.MsgfluxError, match=named):
        HTTP("http://api.invalid", transport=NOWHERE)(*args, **kwargs)


async def test_plain_forms_name_the_async_ones_on_a_loop():
    api = HTTP("http://api.invalid", transport=NOWHERE)
    with pytest.raises(EventLoopError, match="acall"):
        api("GET", "/")
    with pytest.raises(EventLoopError, match="aclose"):
        api.close()
    with pytest.raises(EventLoopError, match="async with"), api:
        pass


class Trickle(httpx.AsyncByteStream):
    def __init__(self, data):
        self.data = data

    async def __aiter__(self):
        for byte in self.data:
            yield bytes([byte])


@pytest.mark.parametrize(
    ("encoding", "body"),
    [
        ("identity", TEXT),
        ("gzip", gzip.compress(TEXT)),
        ("GZIP", gzip.compress(TEXT[:70]) + gzip.compress(TEXT[70:]) + b"\0\0\0"),
        ("deflate", zlib.compress(TEXT)),
        ("deflate", zlib.compress(TEXT, wbits=-15)),
        ("deflate, gzip", gzip.compress(zlib.compress(TEXT))),
    ],
    ids=["plain", "gzip", "members", "deflate", "raw deflate", "layers"],
)
async def test_the_cap_is_exact_however_the_body_is_packed_or_split(server, encoding, body):
    headers = {"Content-Encoding": encoding}
    server.handler = lambda exchange: exchange.reply(body, headers=headers)
    mock = httpx.MockTransport(lambda _: httpx.Response(200, headers=headers, stream=Trickle(body)))
    for transport in (None, mock):
        api = HTTP(server.url, max_response_bytes=len(TEXT), transport=transport)
        assert (await api.acall("GET", "/")).content == TEXT
        api = HTTP(server.url, max_response_bytes=len(TEXT) - 1, transport=transport)
        with pytest.raises(ResponseTooLargeError, match="max_response_bytes") as caught:
            await api.acall("GET", "/")
        assert caught.value.retryable is False


async def test_a_small_body_is_never_inflated_past_the_cap(server):
    packed = gzip.compress(bytes(30_000_000))
    server.handler = lambda exchange: exchange.reply(packed, headers={"Content-Encoding": "gzip"})
    api = HTTP(server.url, max_response_bytes=100_000)
    tracemalloc.start()
    try:
        with pytest.raises(ResponseTooLargeError):
            await api.acall("GET", "/")
        assert tracemalloc.get_traced_memory()[1] < 10_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("encoding", "body"),
    [("gzip", b"plain"), ("gzip", gzip.compress(TEXT)[:-9]), ("br", b"abc")],
    ids=["not gzip", "cut short", "unknown"],
)
async def test_a_body_that_cannot_be_decompressed(server, encoding, body):
    server.handler = lambda exchange: exchange.reply(body, headers={"Content-Encoding": encoding})
    with pytest.raises(DecodingError, match="Accept-Encoding"):
        await HTTP(server.url).acall("GET", "/")


async def test_head_may_describe_a_body_past_the_cap(server):
    headers = {"Content-Length": 10**9, "Content-Encoding": "gzip"}
    server.handler = lambda exchange: exchange.reply(b"", headers=headers)
    assert (await HTTP(server.url).acall("HEAD", "/")).content == b""


async def test_a_bad_status_outranks_its_oversized_body(server):
    server.handler = lambda exchange: exchange.reply(TEXT * 20, 503)
    with pytest.raises(StatusError) as caught:
        await HTTP(server.url, max_response_bytes=100_000).acall("GET", "/")
    assert caught.value.retryable
    assert 0 < len(caught.value.response.content) <= 100_000


def all_on(tape, path):
    tape.save(path)
    text = path.read_text()
    return text + repr([*map(base64.b64decode, re.findall('"base64":"(.*?)"', text))])


@pytest.mark.parametrize(
    "name", ["X-Vault-Token", "X-Shop-Key", "x-auth", "X-Session", "Shop-Signature", "X-Plain"]
)
def test_the_credential_of_one_call_stays_off_the_tape_though_it_is_echoed(server, tmp_path, name):
    def echo(exchange):
        exchange.reply([exchange.headers[name]], headers={"X-Seen": exchange.headers[name]})

    server.handler = echo
    value = SecretStr("call-marker") if name == "X-Plain" else "call-marker"
    with HTTP(server.url) as api, mf.Tape(values=True) as tape:
        response = api("GET", "/", headers={name: value, "Idempotency-Key": "order-12345"})
    assert response.json() == ["call-marker"]
    stored = all_on(tape, tmp_path / "run.jsonl")
    assert "marker" not in stored
    assert "order-12345" in stored


KEY = "marker4k9XqLm27ZpRtV8w"


@pytest.mark.parametrize(
    ("path", "shown"),
    [
        (f"/bot1234:{KEY}", "/[redacted]"),
        ("/bot1:marker", "/[redacted]"),
        (f"/services/T0001/B0001/{KEY}", "/services/T0001/B0001/[redacted]"),
        (f"/api/webhooks/42/{KEY}-a_b/", "/api/webhooks/42/[redacted]"),
        (f"/v3/{KEY}%2B%3D/rpc", "/v3/[redacted]/rpc"),
        ("/hooks/6ba7b810-9dad-11d1-80b4-00c04fmarker", "/hooks/[redacted]"),
        ("/with/key/my-marker", "/with/key/[redacted]"),
        ("/auth/x7Gmarker", "/auth/[redacted]"),
        ("/auth/password-reset", None),
        ("/auth/.well-known", None),
        ("/recommendationengine/getUserByIdAndName/mixtral-8x7b-instruct", None),
        ("/v1beta1/openai/deployments/gpt-4o-mini-2024-07-18", None),
        ("/client/v4/accounts/023e105f4ecef8ad9ca31a8372d0c353/ai", None),
        ("/compatible-mode/2010-04-01/searchAnalytics/images:annotate", None),
    ],
)
def test_a_key_in_the_base_path_is_sent_but_never_shown(server, tmp_path, path, shown):
    server.handler = lambda exchange: exchange.reply([exchange.path], 500)
    api = HTTP(server.url + path)
    with api, mf.Tape(values=True) as tape, pytest.raises(StatusError) as caught:
        api("POST", "send")
    assert server.requests[0][1] == f"{path.rstrip('/')}/send"
    assert f"POST {server.url}{shown or path}/send " in str(caught.value)
    assert "marker" not in f"{api!r} {caught.value!r} {all_on(tape, tmp_path / 'run.jsonl')}"


def test_a_run_with_a_key_in_its_path_replays_with_another_key(server, tmp_path):
    class Pages(nn.Module):
        def __init__(self, key):
            self.api = HTTP(f"{server.url}/bot1234:{key}")

        def forward(self):
            return self.api("GET", self.api("GET", "first").json()["next"]).status_code

    server.handler = lambda exchange: exchange.reply({"next": f"{server.url}{exchange.path}/2"})
    with (pages := Pages(KEY)).api, mf.Tape(values=True) as tape:
        pages()
    assert "marker" not in all_on(tape, tmp_path / "run.jsonl")
    for module in (pages, Pages("another-key")):
        assert mf.Tape.load(tmp_path / "run.jsonl").replay(module) == 200
    assert len(server.requests) == 2


def test_a_response_hides_its_key_after_its_module_is_gone(server, tmp_path):
    with HTTP(f"{server.url}/hook/outlived{KEY}") as api:
        response = api("GET", "")
    del api
    gc.collect()
    with mf.Tape(values=True) as tape:
        nn.Lambda(id)(response)
    assert "marker" not in all_on(tape, tmp_path / "run.jsonl")


def serving(body, encoding, **options):
    def answer(request):
        headers = {"Content-Encoding": encoding}
        return httpx.Response(200, headers=headers, stream=httpx.ByteStream(body))

    return HTTP("http://127.0.0.1", transport=httpx.MockTransport(answer), **options)


async def test_gzip_members_are_limited():
    def members(count):
        return serving(gzip.compress(gzip.compress(b"a") * count), "gzip, gzip")

    assert (await members(100_000).acall("GET", "/")).content == b"a" * 100_000
    with pytest.raises(DecodingError, match="over 100,000 gzip members"):
        await members(100_001).acall("GET", "/")


@pytest.mark.parametrize("size", [0, 1, 2**13, 2**16 - 1, 2**16, 2**16 + 1, 2**20])
async def test_content_of_any_size_survives_its_layers(size):
    for content in (bytes(size), random.Random(0).randbytes(size)):
        body = gzip.compress(zlib.compress(gzip.compress(content) * 2, wbits=-15))
        assert (await serving(body, "gzip, deflate, gzip").acall("GET", "/")).content == content * 2


@pytest.mark.parametrize(
    ("encoding", "unit"), [("gzip", gzip.compress(b"", mtime=0)), ("deflate", b"\0\0\0\xff\xff")]
)
async def test_the_deadline_holds_for_a_body_that_never_waits(encoding, unit):
    class Endless(httpx.AsyncByteStream):
        async def __aiter__(self):
            while True:
                time.sleep(0.001)
                yield unit

    def answer(request):
        return httpx.Response(200, headers={"Content-Encoding": encoding}, stream=Endless())

    api = HTTP("http://127.0.0.1", timeout=0.1, transport=httpx.MockTransport(answer))
    with pytest.raises(TimeoutError):
        await api.acall("GET", "/")
