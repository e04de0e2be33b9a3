import dataclasses
import json

import httpx
import numpy as np
import pydantic
import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.errors import ArgumentError, UsageError

MARK = "hunter2hunter2"


@dataclasses.dataclass
class Login:
    user: str
    password: str


def recorded(value, redact=None):
    with mf.Tape(values=True, redact=redact) as tape:
        nn.Lambda(lambda x: x)(value)
    return tape.entries[0].output


REQUEST = httpx.Request(
    "GET", f"https://ada:{MARK}@example.com/?key={MARK}", headers={"Cookie": MARK}
)
SECRETS = [
    {"Authorization": MARK, "nested": [{"X-API-Key": MARK, b"set-cookie": MARK}]},
    [("authorization", MARK)],
    [["Cookie", MARK]],
    Login("ada", MARK),
    pydantic.SecretStr(MARK),
    f"postgres://ada:{MARK}@db/main",
    f"https://ada:p@{MARK}@example.com/a?page=2&access_token={MARK}#top",
    f"GET / HTTP/1.1\r\nauthorization: Basic {MARK}\r\n",
    f"sent Bearer {MARK}, and sk-{MARK}{MARK}",
    f"Login(user='ada', password='two words {MARK}')",
    f"DB_PASSWORD = {MARK}",
    json.dumps({"body": json.dumps({"client_secret": f'"{MARK}'})}).encode(),
    np.array([f"token={MARK}"]),
    httpx.Response(
        200, headers={"Set-Cookie": MARK}, json={"refresh_token": MARK}, request=REQUEST
    ),
    ValueError(f"cannot reach {REQUEST.url}"),
]


@pytest.mark.parametrize("secret", SECRETS, ids=range(len(SECRETS)))
def test_credentials_are_removed_by_default(secret, tmp_path):
    def leak(x):
        mf.annotate(seen=x)
        raise RuntimeError(x if isinstance(x, str) else "no")

    with (
        mf.ExecutionContext(metadata={"sent": secret}),
        mf.Tape(values=True) as tape,
        pytest.raises(RuntimeError),
    ):
        nn.Lambda(leak)(secret)
    tape.save(tmp_path / "run.jsonl")
    [value] = mf.Tape.load(tmp_path / "run.jsonl").entries[0].args
    if isinstance(value, httpx.Response):
        value = (value.text, value.headers.multi_items(), str(value.url))
    assert "redacted" in repr(value)
    assert MARK not in repr(value) + str(tape) + (tmp_path / "run.jsonl").read_text()


@pytest.mark.parametrize(
    "value",
    [
        {"max_tokens": 5, "key": "a", "next_page_token": "b", "author": "c", "password": None},
        "https://example.com:8080/a@b?page=2&monkey=3",
        "I forgot my password, and my token expired. The secret is out.",
        "My password: it no longer works",
        ("password", "reset", "help"),
    ],
)
def test_ordinary_data_is_kept(value):
    assert recorded(value) == value


def test_json_stays_json():
    text = json.dumps({"password": 1234, "token": None, "secret": 'a"b', "cookie": "x", "n": 1})
    assert json.loads(recorded(text)) == {
        **dict.fromkeys(["password", "secret", "cookie"], "[redacted]"),
        "token": None,
        "n": 1,
    }


def test_a_policy_adds_to_the_defaults():
    policy = mf.Redactor(keys=["card_number"], patterns=[r"\d{3}-\d{4}", "z*"])
    found = recorded({"CardNumber": 1, "note": "call 555-0100", "password": "x"}, policy)
    assert found == {
        "CardNumber": "[redacted]",
        "note": "call [redacted]",
        "password": "[redacted]",
    }


@pytest.mark.timeout(30)
@pytest.mark.parametrize(
    "unit", ["a", "a=", "://", "a://b:", "token=[", '"token":"\\', "Bearer ", "cookie:", "a- "]
)
def test_no_text_makes_redaction_crawl(unit):
    assert isinstance(recorded(unit * 200_000 + ":"), str)


def test_a_bad_policy_is_refused():
    with pytest.raises(UsageError, match="lists"):
        mf.Redactor(keys="ssn")
    with pytest.raises(ArgumentError, match="no regular expression"):
        mf.Redactor(patterns=["("])
    with pytest.raises(UsageError, match="Redactor"):
        mf.Tape(redact=["ssn"])


def test_a_saved_tape_has_no_secret_in_a_name_a_path_or_a_key(tmp_path):
    name = f"GET /x?api_key={MARK}"
    with mf.ExecutionContext(metadata={name: 1}), mf.Tape() as tape, mf.traced(name):
        mf.annotate(**{name: 1})
        with mf.traced("parse"), mf.traced(f"token={MARK}"):
            pass
    tape.save(path := tmp_path / "tape.jsonl")
    assert MARK not in path.read_text()
    shown = "GET /x?api_key=[redacted]"
    assert [(entry.name, entry.path) for entry in mf.Tape.load(path).entries] == [
        (shown, shown),
        ("parse", f"{shown}.parse"),
        ("token=[redacted]", f"{shown}.parse.token=[redacted]"),
    ]


@pytest.mark.parametrize("options", [{"keys": [1]}, {"patterns": [b"x"]}, {"patterns": [None]}])
def test_keys_and_patterns_that_are_no_text_are_refused_at_once(options):
    with pytest.raises(UsageError, match="is text, not"):
        mf.Redactor(**options)


def test_names_that_are_secrets_stay_out_of_the_file(tmp_path):
    class Named(nn.Module):
        def __init__(self):
            self.weights = {"key_111": nn.Parameter([1.0])}

        def forward(self, **named):
            return len(named)

    with mf.Tape(values=True, redact=mf.Redactor(patterns=[r"key_\d+"])) as tape:
        Named()(key_222=5)
    tape.save(tmp_path / "tape.jsonl")
    assert "key_" not in (tmp_path / "tape.jsonl").read_text()
    loaded = mf.Tape.load(tmp_path / "tape.jsonl")
    assert loaded.entries[0].kwargs == {"[redacted]": 5}
    assert loaded.entries[0].params == ("weights.[redacted]",)
    with pytest.raises(mf.errors.TapeError, match="allow_redacted"):
        loaded.replay(Named())
