import re
import shutil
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
from learn_from_feedback import Desk, RemoteRouter, lessons_from, serve
from msgflux.observe import FlightRecorder, TapeStore, find_tapes
from tests.examples.command import banking77
from tests.support import Witness
from tickets import read_splits, read_tickets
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


@pytest.fixture
def tapes(past, tmp_path):
    """A copy, for a test's own feedback."""
    return shutil.copytree(past.tapes, tmp_path / "tapes")


def labelled(folder, labels):
    store = TapeStore(folder)
    for request_id, category in labels.items():
        store.add_feedback({"request_id": request_id}, category=category)
    return list(store.find(has_feedback=True))


def test_the_sample_learns_from_its_tapes():
    result = run()
    before, after = accuracies(result)
    assert after > before + 0.15
    assert "lost 0 tapes" in result.stdout
    assert "learned from 162 of 162 labels" in result.stdout


def test_a_replay_has_the_live_gradients_with_the_service_stopped(past, tapes):
    with pytest.raises(httpx.ConnectError):
        httpx.post(f"{past.url}/ngrams", json={"text": "Hello"}, trust_env=False)
    router = RemoteRouter(past.old, past.url)
    [(tape, entry, _)] = lessons_from(labelled(tapes, {past.ids[0]: TICKETS[0].category}), router)
    assert gradients(router, lambda: tape.replay(router, entry=entry)) == past.live


def test_feedback_becomes_lessons_and_the_rest_is_reported(past, tapes, caplog):
    router = RemoteRouter(past.old)
    labels = {past.ids[7]: TICKETS[7].category, past.ids[2]: f"{TICKETS[2].category.upper()}."}
    labels |= {past.ids[0]: "gardening", "stray": TICKETS[0].category, "other": TICKETS[0].category}
    with mf.ExecutionContext(metadata={"request_id": "other"}), mf.Tape() as other:
        nn.ReLU()(np.ones(1))
    other.save(tapes / "other.jsonl")
    lessons = lessons_from(labelled(tapes, labels), router)
    found = {(*lesson.entry.args, router.categories[lesson.label]) for lesson in lessons}
    assert found == {TICKETS[2], TICKETS[7]}
    assert "'gardening'" in caplog.text
    assert "request other is left out: the router did not answer it" in caplog.text


def test_the_order_of_arrival_does_not_change_the_lessons(past, tapes):
    router = RemoteRouter(past.old)
    found = labelled(tapes, {id: t.category for id, t in zip(past.ids, TICKETS, strict=True)})
    assert len(found) == len(TICKETS)
    assert lessons_from(found, router) == lessons_from(found[::-1], router)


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
    assert lessons_from(labelled(tmp_path, labels), RemoteRouter(past.old)) == []
    assert "is left out: HTTP at 'router.features' was called with other inputs" in caplog.text


def test_learn_imports_a_file_and_later_needs_none(past, tapes, tmp_path):
    rows = [f"{TICKETS[i].category.title()}; {past.ids[i]} ;x" for i in (2, 7)]
    lines = ["Corrections", "Category;Request ID;by", *rows, "login;stray;", f";{past.ids[0]};x"]
    (tmp_path / "labels.csv").write_text("\r\n".join(lines))
    first = run("learn", tapes, tmp_path / "labels.csv", past.old, tmp_path / "first")
    assert "'stray'" in first.stdout
    again = run("learn", tapes, past.old, tmp_path / "again")
    for result in first, again:
        assert (result.returncode, result.stderr) == (0, "")
        assert "learned from 2 of 2 labels" in result.stdout
    routers = RemoteRouter(tmp_path / "first"), RemoteRouter(tmp_path / "again")
    for one, other in zip(*(router.parameters() for router in routers), strict=True):
        np.testing.assert_array_equal(one.value(), other.value())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("request_id,category\nstray,login\n", "error: no label in"),
        ("id,category\n1,login", "no header names 'request_id'"),
        ("request_id,category\n,login", "line 2 has values but no request_id"),
    ],
)
def test_nothing_to_learn_writes_no_checkpoint(past, tapes, tmp_path, content, message):
    (tmp_path / "labels.csv").write_text(content)
    result = run("learn", tapes, tmp_path / "labels.csv", past.old, tmp_path / "new")
    assert result.returncode == 1
    [line] = result.stderr.splitlines()
    assert message in line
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
