"""A `[redacted]` from a tape is never taken for the real value."""

import httpx
import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.errors import ReplayMismatch, TapeError
from msgflux.http import HTTP
from tests.support.effects import App, Service, reloaded
from tests.support.steps import Flaky


def login(**options):
    return nn.Lambda(
        lambda: {"access_token": "abc", "has_password": False}, external=True, **options
    )


def test_a_boolean_under_a_secrets_name_is_kept(record):
    account = nn.Lambda(lambda: {"has_password": False, "api_key": None}, external=True)
    flow = nn.Sequential(account, Flaky(KeyError()), Service())
    assert record(flow, fails=KeyError).resume(flow) == "{'has_password': False, 'api_key': None}#1"


def test_a_replay_stops_if_it_reaches_the_result(record):
    flow = nn.Sequential(login(), lambda found: [found["access_token"]])
    tape = record(flow)
    with pytest.raises(ReplayMismatch, match=r"result holds the '\[redacted\]' that lambda at '0'"):
        tape.replay(flow)
    assert tape.replay(flow, allow_redacted=True) == ["[redacted]"]
    flow = nn.Sequential(login(), dict)
    assert record(flow).replay(flow)["access_token"] == "[redacted]"


def test_a_resume_fetches_it_again_if_it_may(record):
    flow = nn.Sequential(login(idempotent=True), Service(ConnectionError()), len)
    record(flow, fails=ConnectionError).resume(flow)
    assert [found["access_token"] for found in flow[1].calls] == ["abc", "abc"]


def test_a_resume_makes_no_call_after_it_even_if_it_is_disguised(record):
    flow = nn.Sequential(login(), lambda found: found["access_token"][::-1], Service(KeyError()))
    with pytest.raises(ReplayMismatch, match="allow_redacted=True"):
        record(flow, fails=KeyError).resume(flow, live=["*"], stubs={})
    assert flow[2].calls == ["cba"]


@pytest.mark.parametrize("reads", [False, True])
def test_a_header_counts_once_it_is_read(record, server, reads):
    def body(self):
        session = self.check(self.api("POST", "/login"))
        headers = {"X-Auth-Token": session.headers["X-Auth-Token"]} if reads else {}
        return self.api("POST", "/store", headers=headers).status_code

    server.handler = lambda exchange: exchange.reply({}, 200, {"X-Auth-Token": "made-up-123"})
    app = App(body, api=HTTP(server.url), check=Flaky(KeyError()))
    tape = record(app, fails=KeyError)
    if reads:
        with pytest.raises(ReplayMismatch, match="a response's header"):
            tape.resume(app)
    else:
        assert tape.resume(app) == 200
    assert len(server.requests) == 2 - reads


def test_a_tape_replays_though_a_pattern_matches_a_branchs_name(record):
    flow = nn.Parallel({"acct42": Service()})
    tape = record(flow, redact=mf.Redactor(patterns=[r"acct\d+"]))
    assert tape.replay(flow) == {"acct42": "None#1"}


def test_what_a_resume_adds_is_redacted_as_the_recording_was(tmp_path):
    found = nn.Lambda(lambda _: opened.append(1) or [{"ssn": "078-05"}, "acct42"], external=True)
    flow, opened = nn.Sequential(Service(KeyError()), found, len), []
    redact = mf.Redactor(keys=["ssn"], patterns=[r"acct\d+"])
    with mf.Tape(values=True, redact=redact) as tape, pytest.raises(KeyError):
        flow(5)
    with pytest.raises(TapeError, match=r"Tape.load\(path, redact="):
        reloaded(tape, tmp_path).resume(flow)
    for _ in range(2):
        tape = reloaded(tape, tmp_path, redact=mf.Redactor(patterns=[r"acct\d+"]))
        assert tape.resume(flow, allow_redacted=True) == 2
    text = (tmp_path / "run.jsonl").read_text()
    assert ("078-05" in text, "acct42" in text, opened) == (False, False, [1])


def test_a_resume_does_not_guess_between_calls_that_differ_only_in_a_secret(record):
    def body(self):
        return self.ship([self.pay({"token": card}) for card in self.cards])

    app = App(body, cards=["visa"], pay=Service(), ship=Service(KeyError()))
    tape = record(app, fails=KeyError)
    app.cards = ["amex", "visa"]
    with pytest.raises(ReplayMismatch, match="cannot tell it from"):
        tape.resume(app, allow_redacted=True)
    assert app.pay.calls == [{"token": "visa"}]


def test_a_header_that_httpx_refuses_is_not_quoted_from_an_errors_cause(server, tmp_path):
    def ask():
        try:
            httpx.get(server.url, headers={"api-key": "0f3a9c1d\n"}, trust_env=False)
        except httpx.LocalProtocolError as error:
            raise ConnectionError from error

    with mf.Tape(values=True) as tape, pytest.raises(ConnectionError):
        nn.Lambda(ask, external=True)()
    tape.save(tmp_path / "run.jsonl")
    text = (tmp_path / "run.jsonl").read_text()
    assert ("Illegal header" in text, "0f3a9c1d" in text) == (True, False)
