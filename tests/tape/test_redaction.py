import dataclasses
import json
import re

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
    "unit",
    [
        *("a", "a=", "://", "a://b:", "token=[", '"token":"\\', "Bearer ", "cookie:", "a- "),
        *(";pwd={", " pwd=(", "-", "/bot1", "a-key: ", "nextnextnext_" * 4 + "atoken="),
    ],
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


CREDENTIALS = """
    GITHUB_TOKEN bot_token HF_TOKEN SLACK_APP_TOKEN SPLUNK_TOKEN STATUSPAGE_TOKEN RESEND_TOKEN
    LAUNCHPAD_TOKEN FACEBOOK_PAGE_TOKEN page_access_token developer-token csrfmiddlewaretoken
    _authToken client_token sas_token jwt ID_JWT Pwd MYSQL_PWD DB_PASS PGPASSWORD password2
    password_confirmation SECRET_KEY_BASE API_KEY_PROD AccountKey SharedAccessSignature GITHUB_PAT
    OPENAI_KEY STRIPE_KEY SUPABASE_SERVICE_ROLE_KEY ANTHROPIC_WEBHOOK_SIGNING_KEY client_assertion
    REDISCLI_AUTH otp X-Vault-Token X-Shop-Key X-Auth-User X-Hub-Signature-256 Fastly-Key shop-key
    STRIPE_SECRET_KEY_LIVE API_KEY_PRODUCTION api_key_old GITHUB_TOKEN_READONLY password_plain
    auth_header authorization_header refresh_tokens AZURE_STORAGE_KEY DEEPSEEK_KEY
    NEXT_PUBLIC_API_TOKEN previous_refresh_token input_token new_token
""".split()  # noqa: SIM905
ORDINARY = """
    next_token page_token NextContinuationToken nextPageToken nextpagetoken nextSyncToken
    x-ms-continuation-token resume_token ClientRequestToken cancellation_token max_tokens
    prompt_tokens token_count token_type token0 tokenizer eos_token pad_token unk_token eos_token_id
    cost_per_token time_to_first_token primary_key cache_key Idempotency-Key public_key sort-key
    forward_pass bypass session_id author oauth x-ratelimit-remaining-tokens WWW-Authenticate
    next_batch_token nextLinkToken NextQueryToken since_token offset_token max_new_token
    max_output_token total_token completion_token storage_key
""".split()  # noqa: SIM905


def places_for(name):
    text = {name: MARK}
    return [text, json.dumps(text), f"export {name}={MARK}", f"run --{name}={MARK}", repr(text)]


@pytest.mark.parametrize("name", CREDENTIALS)
def test_a_credential_goes_under_any_spelling_of_its_name(name):
    for spelling in (name, name.lower(), name.upper(), name.title(), name.replace("_", "-")):
        assert MARK not in repr(recorded(places_for(spelling))), spelling


@pytest.mark.parametrize("name", ORDINARY)
def test_cursors_counts_and_symbols_are_kept(name):
    for spelling in (name, name.lower(), name.upper()):
        assert recorded(places_for(spelling)) == places_for(spelling)


@pytest.mark.parametrize(
    "text",
    [
        "Server=db;Uid=sa;Pwd=<a#b c&d>;Encrypt=yes",
        "Server=db;PWD=<{a;b}}c}>",
        "Pwd=<a(b) c>; User Id=sa",
        '{"dsn": "Server=db;Password=<a,b>", "n": 1}',
        "AccountName=shop;AccountKey=<YWJj+/ZA==>;EndpointSuffix=core.windows.net",
        "Login(user='sa', password=b'<a b>')",
        "{b'x-vault-token': b\"<a'b>\"}",
        "a=1;secret=b'<abc>'",
        '{"next": "/a?token=<b>", "n": 1}',
        "host=db password=<abc> dbname=shop",
        "Settings(api_keys=<['a]', 'b']>, n=1)",
        "{'credentials': <{'id': 1, 'more': [{'k': b'a'}]}>, 'cookies': []}",
        "a text that is cut: api_keys=<['a', 'b>",
        "env:\n  GITHUB_TOKEN: <abc>\n  LOG_LEVEL: info",
        "jdbc:mysql://db/shop?user=sa&pass=<abc>&ssl=true",
        "curl -H 'X-Vault-Token: <hvs.abc>' localhost",
        "https://<0123456789abcdef0123456789abcdef>@sentry.example/1",
        '{"html": "a href=\\"/a?csrf_token=<abc>\\"", "next": "/b?csrf_token="}',
        "/bot<123:0123456789abcdefghijklmn>/getMe",
        "https://hooks.slack.com/services/T01/B01/<0123456789abcdefghijklmn>",
        "https://hooks.slack.com/triggers/T01/123/<0123456789abcdefghijklmn>",
        "https://hooks.slack.com/workflows/T01/A01/123/<0123456789abcdefghijklmn>",
        "https://discord.com/api/webhooks/123/<0123456789abcdefghijklmn>",
        "https://discord.com/api/v10/webhooks/123/<0123456789abcdefghijklmn>/messages/1",
        "https://canary.discordapp.com/api/webhooks/123/<0123456789abcdefghijklmn>",
    ],
)
def test_all_of_a_secret_goes_from_a_text_and_nothing_else(text):
    before, secret, after = re.split("[<>]", text)
    clean = f"{before}[redacted]{after}"
    assert recorded([before + secret + after, clean]) == [clean, clean]


@pytest.mark.parametrize("secret", [["a", "b]"], {"id": 'a"}', "more": [{"k": "b"}]}])
def test_a_list_or_an_object_goes_whole_from_json_text(secret):
    given, clean = ({"credentials": value, "user": ["ada"]} for value in (secret, "[redacted]"))
    assert recorded(json.dumps(given)) == json.dumps(clean)
    assert recorded(json.dumps({"body": json.dumps(given)})) == json.dumps(
        {"body": json.dumps(clean)}
    )


class Send(nn.Module):
    external = True
    calls = 0

    def forward(self, bot_token, body):
        self.calls += 1
        return self.calls


class Notify(nn.Module):
    def __init__(self, secret, at="send"):
        self.secret, self.at, self.user = secret, at, "ada"
        setattr(self, at, Send())

    def forward(self):
        send, secret = getattr(self, self.at), self.secret
        bodies = [
            {"jwt": secret, "user": self.user},
            f"Uid={self.user};Pwd={secret};token=abc",
            f"GITHUB_TOKEN={secret}".encode(),
            [("X-Vault-Token", secret)],
            httpx.Headers({"X-Vault-Token": secret}),
        ]
        return [send(secret, body) for body in bodies]


@pytest.fixture
def older_tape(tmp_path, monkeypatch):
    """One of a release that knew fewer names."""
    with monkeypatch.context() as patch:
        patch.setattr("msgflux.values._redact.is_credential", lambda name: name == "token")
        with mf.Tape(values=True) as tape:
            Notify(MARK)()
        tape.save(path := tmp_path / "older.jsonl")
    assert MARK in path.read_text()
    return mf.Tape.load(path)


@pytest.mark.parametrize("method", ["replay", "resume"])
def test_what_an_older_tape_shows_matches_what_is_now_hidden(older_tape, method):
    notify = Notify(MARK)
    assert getattr(older_tape, method)(notify) == [1, 2, 3, 4, 5]
    assert notify.send.calls == 0


def test_an_older_tape_still_tells_other_inputs_and_moved_effects(older_tape):
    other, moved = Notify(MARK), Notify(MARK, at="post")
    other.user = "bob"
    with pytest.raises(mf.ReplayMismatch, match="other inputs"):
        older_tape.replay(other)
    with pytest.raises(mf.ReplayMismatch, match="repeat"):
        older_tape.resume(moved)
    assert moved.post.calls == 0
