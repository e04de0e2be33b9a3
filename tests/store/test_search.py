"""What `TapeStore.find` and `find_tapes` find."""

import datetime as dt
import json
import time
import uuid

import httpx
import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.errors import ArgumentError, UsageError
from msgflux.observe import TapeStore, find_tapes
from tests.support.recordings import ids, numbered, record

echo = nn.Lambda(lambda text: None)
TEXTS = {
    "apostrophe": "The customer's card hasn't come",
    "windows": "Saved in C:\\Users\\shop\\notes.txt",
    "persian": "کارت من نمی\u200cرسد",
    "chinese": "我的银行卡还没有到",
    "hindi": "मेरा कार्ड नहीं आया",
    "accents": "Größe der Café-Karte",
    "operators": 'NOT this OR that NEAR(a b) "quoted" col:value star*',
    "emoji": "thanks👍a lot",
    "broken": "half \udc80 of\0a pair",
    "nested": {"order": [90210, b"bytes too", {"deep": ("inside",)}]},
    "escaped": json.dumps({"reply": "سلام\nworld"}),
    "response": httpx.Response(503, text="upstream overloaded"),
}


@pytest.fixture(scope="module")
def texts(tmp_path_factory):
    return record(tmp_path_factory.mktemp("texts"), echo, TEXTS)


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("customer's", "apostrophe"),
        ("CARD   the", "apostrophe"),
        ("C:\\Users", "windows"),
        ("نمی\u200cرسد", "persian"),
        ("银行卡", "chinese"),
        ("कार्ड", "hindi"),
        ("GRÖSSE cafe", "accents"),
        ("NOT", "operators"),
        ("this OR", "operators"),
        ('"quoted', "operators"),
        ("col:value NEAR(a", "operators"),
        ("👍", "emoji"),
        ("\udc80 of\0a", "broken"),
        ("90210 bytes inside order", "nested"),
        ("سلام world", "escaped"),
        ("503 overloaded", "response"),
        ("windows", "windows"),  # its request id
        ("card OR nothing", None),
        ("car*", None),
        ("卡银", None),
        ("*", None),
        ("'); DROP TABLE tapes; --", None),
        ("base64", None),
    ],
    ids=ascii,
)
def test_a_query_is_text(texts, query, found):
    assert ids(texts.find(query)) == ([found] if found else [])


def test_a_blank_query_finds_all_newest_first(texts):
    assert ids(texts.find("  ")) == ids(texts.find()) == [*reversed(TEXTS)]
    assert ids(texts.find(limit=2)) == ["response", "escaped"]
    assert ids(texts.find(limit=0)) == []


class Lookup(nn.Module):
    def forward(self, key):
        time.sleep(0.5 * (key == "slow"))
        mf.annotate(region="north")
        return {"slow": 1, "fine": 2}[key] if key else 1 / 0


def test_the_filters(tmp_path):
    record(tmp_path, Lookup(), {"a": "fine", "b": "gone"})
    middle = dt.datetime.now()
    store = record(tmp_path, Lookup(), {"c": "slow", "d": ""})

    def found(*text, **filters):
        return "".join(ids(store.find(*text, **filters)))

    assert (found(status="ok"), found(status="error"), found(status="cancelled")) == (
        "ca",
        "db",
        "",
    )
    assert found(error="KeyError") == found(error=LookupError) == found("keyerror") == "b"
    assert found(error="LookupError") == ""
    assert found(slower_than=0.5, status="ok") == "c"
    assert found("north lookup") == "dcba"
    for moment in (middle, middle.astimezone(dt.UTC), middle.isoformat(), middle.timestamp()):
        assert (found(since=moment), found(until=moment)) == ("dc", "ba")
    for age in ("7d", "1.5H", dt.timedelta(minutes=5), dt.date(2020, 1, 1), "2020-01-01"):
        assert (found(since=age), found(until=age)) == ("dcba", "")
    assert found("gone", where={"request_id": "b"}, status="error", until=middle) == "b"
    assert found("gone", where={"request_id": "a"}) == ""
    assert ids(find_tapes(tmp_path, "north", status="ok")) == ["a", "c"]
    assert ids(find_tapes(tmp_path, since=middle, request_id="d")) == ["d"]


def test_metadata_is_compared_as_text(tmp_path):
    key = uuid.uuid4()
    with mf.ExecutionContext(metadata={"user": 7, "share": 2.0, "key": key, "tags": {"a": 1}}):
        store = record(tmp_path, echo, {"r1": ""})
    for where in ({"user": "7"}, {"user": 7.0, "share": "2.0"}, {"key": key}, {"key": str(key)}):
        assert ids(store.find(where=where)) == ["r1"]
    assert ids(store.find(where={"user": 7, "share": 3})) == []
    assert ids(find_tapes(tmp_path, user=7, share=2, key=key, tags={"a": 1})) == ["r1"]
    assert ids(find_tapes(tmp_path, user="7")) == []


def test_many_pages_give_each_tape_once_though_all_began_together(tmp_path):
    with mf.Tape(values=True) as tape:
        echo("common")
    for number in range(400):
        tape.metadata = {"request_id": number, "odd": number % 2}
        tape.save(tmp_path / f"{number}.jsonl")
    store = TapeStore(tmp_path)
    assert sorted(ids(store.find())) == sorted(ids(find_tapes(tmp_path))) == [*range(400)]
    assert sorted(ids(store.find("common", where={"odd": 1}))) == [*range(1, 400, 2)]


def test_what_was_redacted_is_not_found(tmp_path):
    requests = numbered([{"password": "hunter2", "note": "call 555-0100"}])
    store = record(tmp_path, echo, requests, redact=mf.Redactor(patterns=[r"555-\d+"]))
    assert (ids(store.find("call")), ids(store.find("hunter2")), ids(store.find("0100"))) == (
        ["r0"],
        [],
        [],
    )
    assert b"hunter2" not in (tmp_path / ".index.sqlite").read_bytes()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"text": {"request_id": "r1"}}, UsageError, "where="),
        ({"where": "r1"}, UsageError, "request_id"),
        ({"status": "failed"}, ArgumentError, "'error'"),
        ({"error": KeyError("a")}, UsageError, "class or its name"),
        ({"since": "last week"}, ArgumentError, "7d"),
        ({"since": "01/02/2030"}, ArgumentError, "2030-01-31"),
        ({"until": True}, ArgumentError, "until"),
        ({"slower_than": -1}, ArgumentError, "slower_than"),
        ({"has_feedback": 1}, UsageError, "has_feedback"),
        ({"limit": -1}, ArgumentError, "limit"),
    ],
)
def test_a_bad_search_is_refused_at_once(tmp_path, options, error, message):
    with pytest.raises(error, match=message):
        TapeStore(tmp_path).find(**options)


def test_a_folder_that_is_not_there_is_an_error(tmp_path):
    with pytest.raises(ArgumentError, match="is not a folder"):
        TapeStore(tmp_path / "typo").find()
    assert [*tmp_path.iterdir()] == []
