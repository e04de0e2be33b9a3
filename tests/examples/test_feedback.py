import re
import subprocess
import sys
from types import SimpleNamespace

import anyio
import httpx
import numpy as np
import pytest

import learn_from_feedback
import msgflux as mf
import msgflux.nn as nn
from features import BUCKETS, feature_server
from learn_from_feedback import Desk, RemoteRouter, join, serve
from msgflux.observe import FlightRecorder, find_tapes
from tests.examples.command import banking77
from tests.support import Witness
from tickets import TicketFileError, read_labels, read_splits, read_tickets
from triage import SAMPLE, Router, train

TICKETS = read_tickets(SAMPLE / "train.csv")[:20]
TEXTS = [ticket.text for ticket in TICKETS]


def run(*args):
    command = [sys.executable, "-W", "error", learn_from_feedback.__file__, *args]
    return subprocess.run(command, capture_output=True, text=True)


def accuracies(result):
    assert (result.returncode, result.stderr) == (0, ""), result.stderr
    return map(float, re.findall(r"^accuracy .*: ([\d.]+)$", result.stdout, re.MULTILINE))


def gradients(router, call):
    with mf.Tape(grad=True) as tape:
        loss = nn.functional.cross_entropy(call(), np.array([1]))
    return [found.value().tobytes() for found in tape.gradient(loss, router.parameters())]


@pytest.fixture(scope="module")
def past(tmp_path_factory):
    """Requests that were served while the feature service ran."""
    folder = tmp_path_factory.mktemp("past")
    old, tapes = folder / "old.safetensors", folder / "tapes"
    Router((ticket.category for ticket in TICKETS), buckets=BUCKETS).save(old)
    recorder = FlightRecorder(tapes, sample=1, values=True)
    with feature_server() as url:
        router = RemoteRouter(old, url)
        ids = list(anyio.run(serve, Desk(router), TEXTS, recorder))
        live = gradients(router, lambda: router(TEXTS[0]))
    recorder.close()
    return SimpleNamespace(old=old, tapes=tapes, url=url, ids=ids, live=live)


def test_the_sample_learns_from_its_tapes():
    result = run()
    before, after = accuracies(result)
    assert after > before + 0.15
    assert "lost 0 tapes" in result.stdout
    assert "learned from 162 of 162 labels" in result.stdout


def test_a_replay_has_the_live_gradients_with_the_service_stopped(past):
    with pytest.raises(httpx.ConnectError):
        httpx.post(f"{past.url}/ngrams", json={"text": "Hello"}, trust_env=False)
    router = RemoteRouter(past.old, past.url)
    [(tape, entry, _)] = join(past.tapes, {past.ids[0]: TICKETS[0].category}, router)
    assert gradients(router, lambda: tape.replay(router, entry=entry)) == past.live


def test_labels_are_joined_by_id_and_the_rest_reported(past, caplog):
    router = RemoteRouter(past.old)
    labels = {past.ids[i]: TICKETS[i].category for i in (7, 2)}
    labels |= {past.ids[0]: "gardening", "stray": TICKETS[0].category}
    lessons = join(past.tapes, labels, router)
    found = {(*lesson.entry.args, router.categories[lesson.label]) for lesson in lessons}
    assert found == {TICKETS[2], TICKETS[7]}
    assert "'gardening'" in caplog.text
    assert "'stray'" in caplog.text


def test_a_swap_under_load_fails_no_request(past, tmp_path):
    Router(["new a", "new b"], buckets=BUCKETS).save(tmp_path / "new")
    witness, in_flight = Witness(), []

    def swap():
        in_flight.append(len(witness.begun) - len(witness.ended))
        desk.router = new

    with feature_server() as url, mf.ExecutionContext(hooks=[witness]):
        old, new = RemoteRouter(past.old, url), RemoteRouter(tmp_path / "new", url)
        desk = Desk(old)
        answers = anyio.run(lambda: serve(desk, TEXTS * 10, halfway=swap))
    assert in_flight[0] > 0
    assert {call.status for call in witness.ended} == {"ok"}
    first, *_, last = answers.values()
    assert first in old.categories
    assert last in new.categories


def test_a_tape_that_cannot_be_replayed_is_left_out(past, tmp_path, caplog):
    tape = next(find_tapes(past.tapes))
    tape.save(tmp_path / "run.jsonl")
    text = (tmp_path / "run.jsonl").read_text()
    (tmp_path / "run.jsonl").write_text(text.replace("/ngrams", "/older"))
    labels = {tape.metadata["request_id"]: TICKETS[0].category}
    assert join(tmp_path, labels, RemoteRouter(past.old)) == []
    assert "is left out: HTTP at 'router.features' was called with other inputs" in caplog.text


@pytest.mark.parametrize(
    "content",
    [
        b"request_id,category\nAb1,login\n007,billing\n",
        b"Corrections\r\nCategory;Request ID;by\r\nLogin; Ab1 ;x\r\nBilling;007;\r\n",
        b"\xef\xbb\xbfrequest-id\tcategory\nAb1\tbilling\n\n007\tbilling\nAb1\tlogin",
    ],
)
def test_labels_are_read_as_people_save_them(tmp_path, content):
    (tmp_path / "labels.csv").write_bytes(content)
    assert read_labels(tmp_path / "labels.csv") == {"Ab1": "login", "007": "billing"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,category\n1,login", "no header names both a 'request_id' and a 'category'"),
        ("request_id,category\n,login", "line 2 has no request_id"),
    ],
)
def test_faulty_labels_are_refused(tmp_path, content, message):
    (tmp_path / "labels.csv").write_text(content)
    with pytest.raises(TicketFileError, match=message):
        read_labels(tmp_path / "labels.csv")


def test_nothing_to_learn_writes_no_checkpoint(past, tmp_path):
    (tmp_path / "labels.csv").write_text("request_id,category\nstray,login\n")
    result = run("learn", past.tapes, tmp_path / "labels.csv", past.old, tmp_path / "new")
    assert result.returncode == 1
    assert "error: no label in" in result.stderr
    assert not (tmp_path / "new").exists()


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_banking77_from_tapes_is_within_a_point_of_training_directly():
    train_file, test_file = banking77()
    result = run("--train", train_file, "--test", test_file)
    before, after = accuracies(result)
    assert "learned from 9002 of 9002 labels" in result.stdout
    assert "500 requests, all answered" in result.stdout

    tickets, test = read_splits(train_file, test_file)
    mf.manual_seed(0)
    router = Router((ticket.category for ticket in tickets), buckets=BUCKETS)
    train(router, tickets, progress=False)
    best = router([ticket.text for ticket in test]).value().argmax(axis=1)
    direct = np.mean([router.categories[i] == t.category for i, t in zip(best, test, strict=True)])
    print(f"a tenth: {before:.3f}, after feedback: {after:.3f}, directly: {direct:.3f}")
    assert before < direct - 0.1
    assert after >= direct - 0.01
