"""Libraries that mock or trace httpx see the requests of `HTTP` and of the models."""

import base64
import gzip
from importlib.metadata import distributions

import httpx
import pytest
import vcr
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind
from vcr.errors import CannotOverwriteExistingCassetteException

import msgflux as mf
from msgflux.agents import EmbeddingModel
from msgflux.http import HTTP, ResponseTooLargeError, StatusError, TransportError
from msgflux.observe import OpenTelemetryHooks
from tests.support import require, until
from tests.support.model_server import DONE, answers, chunk, event, listen

pytestmark = pytest.mark.anyio

TEXT = b"a line of text\n" * 1000
GZIP = {"Content-Encoding": "gzip"}
EMBEDDING = {"data": [{"embedding": [1, 2]}]}
EVENTS = [event(part) for part in (chunk(content="a"), chunk("stop", content="b"), DONE)]


@pytest.fixture
def cassette(tmp_path):
    return lambda mode, **options: vcr.use_cassette(
        str(tmp_path / "cassette.yaml"), record_mode=mode, **options
    )


def require_installed(name):
    require(any(distributions(name=name)), f"{name}, from the `mocks` dependency group")


@pytest.fixture
def mocked(request):
    require_installed("pytest-httpx")
    return request.getfixturevalue("httpx_mock")


@pytest.fixture
def routes(request):
    require_installed("respx")
    return request.getfixturevalue("respx_mock")


@pytest.fixture
def spans():
    """The finished spans of both our hooks and httpx's instrumentation."""
    require_installed("opentelemetry-instrumentation-httpx")
    from opentelemetry.instrumentation.httpx import HTTPXClientInstrumentor

    exporter, tracing = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    tracing.add_span_processor(SimpleSpanProcessor(exporter))
    HTTPXClientInstrumentor().instrument(tracer_provider=tracing)
    with mf.ExecutionContext(hooks=[OpenTelemetryHooks(tracing)]):
        yield exporter.get_finished_spans
    HTTPXClientInstrumentor().uninstrument()


def test_vcrpy_keeps_a_plain_call_off_the_network(server, cassette):
    with cassette("none"), pytest.raises(CannotOverwriteExistingCassetteException):
        HTTP(server.url)("GET", "/")
    assert server.accepted == 0


@pytest.mark.parametrize("decoded", [False, True])
async def test_vcrpy_records_and_plays_a_compressed_body(server, cassette, decoded):
    server.handler = lambda exchange: exchange.reply(gzip.compress(TEXT), headers=GZIP)
    for mode in ("once", "none"):
        with cassette(mode, decode_compressed_response=decoded):
            assert (await HTTP(server.url).acall("POST", "/", json=[1])).content == TEXT
    with cassette("none"), pytest.raises(ResponseTooLargeError):
        await HTTP(server.url, max_response_bytes=len(TEXT) - 1).acall("POST", "/", json=[1])
    assert len(server.requests) == 1


async def test_vcrpy_records_and_plays_models_and_their_streams(provider, cassette):
    provider.script("Hello there", "Good bye", answers(EMBEDDING))
    chat, embed = provider.model(), provider.model(EmbeddingModel)
    for mode in ("once", "none"):
        with cassette(mode):
            assert (await chat.acall("Hi")).message.text == "Hello there"
            assert (await listen(chat, "Bye"))[0] == ["Good", " bye"]
            assert (await embed.acall("word")).tolist() == [1, 2]
    assert len(provider.requests) == 3


async def test_a_mock_may_begin_and_end_while_the_module_lives(server, cassette):
    async def get(path):
        assert (await api.acall("GET", path)).json() == {"path": path}

    async with HTTP(server.url) as api:
        with cassette("once"):
            await get("/recorded")
        await get("/live")
        with cassette("none"):  # with a connection open
            await get("/recorded")
        await get("/live")
    assert server.accepted == 1
    async with api:
        with cassette("none"):  # with none
            await get("/recorded")
        await get("/live")
    assert [path for _, path, *_ in server.requests] == ["/recorded", *["/live"] * 3]
    await until(lambda: not server.connections)


@pytest.mark.mocks
async def test_pytest_httpx_answers_and_fails_requests(server, mocked):
    api = HTTP(server.url, headers={"X-Team": "a"})
    wanted = {"url": f"{server.url}/a?q=1", "match_headers": {"X-Team": "a"}, "match_json": [1]}
    mocked.add_response(**wanted, content=gzip.compress(TEXT), headers=GZIP)
    assert (await api.acall("POST", "/a", params={"q": 1}, json=[1])).content == TEXT
    mocked.add_response(404, text="why")
    with pytest.raises(StatusError) as caught:
        await api.acall("GET", "/")
    assert caught.value.response.text == "why"
    mocked.add_exception(httpx.ReadError("reset"))
    with pytest.raises(TransportError, match="reset"):
        await api.acall("GET", "/")
    assert server.accepted == 0


@pytest.mark.mocks
async def test_pytest_httpx_answers_models(provider, mocked):
    from pytest_httpx import IteratorStream

    mocked.add_response(stream=IteratorStream(EVENTS))
    assert (await listen(provider.model(), "Hi"))[0] == ["a", "b"]
    mocked.add_response(json=EMBEDDING)
    assert (await provider.model(EmbeddingModel).acall("word")).tolist() == [1, 2]
    assert provider.accepted == 0


@pytest.mark.mocks
async def test_respx_answers_requests_and_models(provider, routes):
    routes.get(f"{provider.url}/a").respond(content=gzip.compress(TEXT), headers=GZIP)
    routes.post(f"{provider.base_url}/chat/completions").respond(content=b"".join(EVENTS))
    assert (await HTTP(provider.url).acall("GET", "/a")).content == TEXT
    assert (await listen(provider.model(), "Hi"))[0] == ["a", "b"]
    assert provider.accepted == 0


def assert_one_client_span_under_the_call(spans, server):
    [sent, call], [(_, _, headers, _)] = spans(), server.requests
    assert sent.instrumentation_scope.name == "opentelemetry.instrumentation.httpx"
    assert (sent.kind, sent.parent.span_id) == (SpanKind.CLIENT, call.context.span_id)
    [traceparent] = headers.get_all("traceparent")
    assert traceparent.startswith(f"00-{call.context.trace_id:032x}-{sent.context.span_id:016x}-")


@pytest.mark.mocks
def test_opentelemetry_traces_a_plain_call(server, spans):
    HTTP(server.url)("GET", "/")
    assert_one_client_span_under_the_call(spans, server)


@pytest.mark.mocks
async def test_opentelemetry_traces_a_model(provider, spans):
    provider.script("Hello")
    await provider.model().acall("Hi")
    assert_one_client_span_under_the_call(spans, provider)


@pytest.mark.mocks
async def test_opentelemetry_sees_no_more_credentials_than_with_plain_httpx(server, spans):
    url = server.url.replace("//", "//user:password-marker@") + "/a?key=query-marker"
    headers = {"X-Api-Key": "header-marker"}
    await HTTP(url, headers=headers).acall("GET", "")
    async with httpx.AsyncClient(headers=headers) as client:
        await client.get(url)
    basic = base64.b64encode(b"user:password-marker").decode()
    secrets = ["password-marker", basic, "header-marker", "query-marker"]
    ours, call, plain = ([one for one in secrets if one in span.to_json()] for span in spans())
    assert (ours, call) == (plain, [])
