import gc
import re
import signal
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

import msgflux as mf
import service
from msgflux.observe import find_tapes
from tests.support import Witness
from tests.support.web import events_in, serving
from tickets import read_tickets

TICKET = {"text": "My card never arrived", "user_id": "7"}
RECORD = {"plan": "basic", "open_tickets": 0}


@pytest.fixture(scope="module")
def router():
    return service.sample_router()


@pytest.fixture
def app(router, server):
    server.handler = lambda exchange: exchange.reply(RECORD)
    return service.create_app(router, server.url, timeout=60)


@pytest.fixture
def client(app):
    with serving(app) as url, httpx.Client(base_url=url, trust_env=False, timeout=20) as client:
        yield client


def category_of(router, text):
    return router.categories[router([text]).value().argmax()]


def test_concurrent_requests_share_a_batch_and_get_their_own_answers(app, client, router, server):
    texts = [ticket.text for ticket in read_tickets(service.SAMPLE / "test.csv")][::5]
    batch, sizes = app.state.triage.categorize, []
    batch.max_size, batch.max_wait = len(texts), 15
    batch.step.register_forward_pre_hook(lambda module, args, kwargs: sizes.append(len(args[0])))
    server.handler = lambda exchange: exchange.reply(
        {"plan": "basic", "open_tickets": int(exchange.path.rpartition("/")[2])}
    )

    def post(i):
        return client.post("/triage", json={"text": texts[i], "user_id": str(i)}).json()

    with ThreadPoolExecutor(len(texts)) as pool:
        answers = list(pool.map(post, range(len(texts))))
    assert sizes == [len(texts)]
    assert answers == [
        {"category": category_of(router, text), "priority": i > 2} for i, text in enumerate(texts)
    ]


def test_the_lookups_run_at_once_and_each_is_retried_alone(client, server):
    both = threading.Barrier(2)

    def flaky(exchange):
        if len(server.requests) > 2:
            return exchange.reply({"plan": "premium"})
        both.wait(10)
        return exchange.reply(RECORD, 503 if "accounts" in exchange.path else 200)

    server.handler = flaky
    assert client.post("/triage", json=TICKET).json()["priority"] is True
    assert Counter(request[1] for request in server.requests) == {"/accounts/7": 2, "/history/7": 1}


@pytest.mark.parametrize(("status", "attempts"), [(404, 1), (503, 3)])
def test_a_failed_lookup_is_a_bad_gateway(client, server, status, attempts):
    server.handler = lambda exchange: exchange.reply(
        RECORD, status if "accounts" in exchange.path else 200
    )
    assert client.post("/triage", json=TICKET).status_code == 502
    assert [request[1] for request in server.requests].count("/accounts/7") == attempts
    events = events_in(client.post("/triage/stream", json=TICKET).text)
    assert [name for name, _ in events] == ["category", "error"]


def test_a_silent_upstream_is_a_gateway_timeout(router, server):
    server.handler = lambda exchange: exchange.rfile.read(1)
    with serving(service.create_app(router, server.url, timeout=0.05)) as url:
        assert httpx.post(f"{url}/triage", json=TICKET, trust_env=False).status_code == 504


@pytest.mark.parametrize("change", [{"user_id": "../7"}, {"user_id": ""}, {"text": ""}])
def test_a_bad_ticket_reaches_no_upstream(client, server, change):
    assert client.post("/triage", json=TICKET | change).status_code == 422
    assert server.requests == []


@pytest.mark.parametrize("path", ["/triage", "/triage/stream"])
def test_the_pipeline_sees_the_request_id_that_the_client_gets(app, client, path):
    seen = []

    def note(module, args, kwargs):
        with mf.Tape() as tape:
            seen.append(tape.metadata["request_id"])

    app.state.triage.lookups.register_forward_pre_hook(note)
    given = [client.post(path, json=TICKET).headers["X-Request-ID"] for _ in range(2)]
    assert seen == given
    assert given[0] != given[1]


# Older releases of Starlette leave a stream of their middleware open when a request fails.
@pytest.mark.filterwarnings("ignore:Unclosed <MemoryObjectReceiveStream:ResourceWarning")
def test_a_500_has_the_request_id_of_the_call_that_failed(router, server, caplog):
    caplog.set_level("CRITICAL", "uvicorn.error")  # a captured record would hold that stream
    server.handler = lambda exchange: exchange.reply({})
    witness = Witness()
    with serving(service.create_app(router, server.url, timeout=60, hooks=[witness])) as url:
        response = httpx.post(f"{url}/triage", json=TICKET, trust_env=False)
    failed = witness.ended[-1]
    assert (response.status_code, type(failed.error)) == (500, KeyError)
    assert response.headers["X-Request-ID"] == failed.metadata["request_id"]
    del witness, failed
    gc.collect()  # so that it warns here, and not in a later test


def test_a_client_that_leaves_in_mid_stream_stops_both_lookups(client, server, caplog):
    asked, dropped = threading.Barrier(3), threading.Barrier(3)

    def hold(exchange):
        asked.wait(10)
        if exchange.rfile.read(1) == b"":
            dropped.wait(10)

    server.handler = hold
    with client.stream("POST", "/triage/stream", json=TICKET) as response:
        lines = response.iter_lines()
        assert next(line for line in lines if line.startswith("event:")) == "event: category"
        asked.wait(10)
        assert dropped.n_waiting == 0
    dropped.wait(10)  # sooner than a ping or a timeout could do it
    assert len(server.requests) == 2
    assert not caplog.records


def test_the_script_serves_on_loopback_until_it_is_interrupted(router):
    command = [sys.executable, service.__file__, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        try:
            lines = (line.decode() for line in process.stderr)
            url = next(found[0] for line in lines if (found := re.search(r"http://\S+", line)))
            assert url.startswith("http://127.0.0.1:")
            response = httpx.post(f"{url}/triage/stream", json=TICKET, trust_env=False)
            process.send_signal(signal.SIGINT)
            assert "Traceback" not in "".join(lines)
        finally:
            process.kill()
    category = category_of(router, TICKET["text"])
    assert events_in(response.text) == [
        ("category", category),
        ("result", {"category": category, "priority": False}),
    ]


def test_the_script_logs_a_failed_request_and_keeps_its_tape_past_a_sigterm(server, tmp_path):
    server.handler = lambda exchange: exchange.reply(RECORD, 404)
    options = ["--port", "0", "--upstream", server.url, "--log", "--tapes", tmp_path]
    command = [sys.executable, service.__file__, *options]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        try:
            lines = (line.decode() for line in process.stderr)
            url = next(found[0] for line in lines if (found := re.search(r"http://\S+", line)))
            failed = httpx.post(f"{url}/triage", json=TICKET, trust_env=False)
            server.handler = lambda exchange: exchange.reply(RECORD)
            httpx.post(f"{url}/triage", json=TICKET, trust_env=False)
            process.terminate()
            log = "".join(lines)
        finally:
            process.kill()
    assert re.findall(r"(\w+) Triage (\w+) in", log) == [("ERROR", "error"), ("INFO", "ok")]
    assert TICKET["text"] not in log
    [tape] = find_tapes(tmp_path, request_id=failed.headers["X-Request-ID"])
    assert (tape.entries[0].name, tape.entries[0].error.type) == ("Triage", "StatusError")
