import httpx
import numpy as np
import pytest

import msgflux as mf
from accounts import AccountLookup, account_server
from tests.examples.command import accuracy, banking77, run_triage
from tickets import Ticket, read_tickets
from triage import SAMPLE, Router, Triage, flag_urgent, serve, train


@pytest.fixture(scope="module")
def router():
    mf.manual_seed(0)
    tickets = read_tickets(SAMPLE / "train.csv")
    router = Router((ticket.category for ticket in tickets), buckets=2**12, width=16)
    train(router, tickets, progress=False)
    return router


@pytest.fixture(scope="module")
def url():
    with account_server() as url:
        yield url


def test_the_sample_runs_end_to_end():
    result = run_triage()
    assert accuracy(result) >= 0.8
    assert "training: 100%" in result.stderr
    for step in ("lookup", "router", "triage"):
        assert f"INFO {step}: ok" in result.stderr
    for on_the_tape in ("AccountLookup", "EmbeddingBag", "Linear"):
        assert on_the_tape in result.stdout
    assert "Traceback" not in result.stderr


def test_own_files_run_on_a_console_that_cannot_show_them(tmp_path):
    path = tmp_path / "tickets.csv"
    path.write_text("Export\nText;Category\n包裹在哪里;配送\n忘记密码;登录\n", "utf-8-sig")
    assert accuracy(run_triage("--train", path, "--test", path, PYTHONIOENCODING="ascii")) == 1


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--train", "a.csv"], "give both --train and --test"),
        (["--train", "absent.csv", "--test", "b.csv"], "error: absent.csv: cannot read it"),
        (["--seed", "-1"], "--seed must be 0 or more"),
    ],
)
def test_bad_arguments_get_a_message(args, message):
    result = run_triage(*args)
    assert result.returncode != 0
    assert message in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.anyio
async def test_concurrent_requests_get_their_own_answers(router, url):
    texts = [ticket.text for ticket in read_tickets(SAMPLE / "test.csv")] * 5
    expected = [router.categories[i] for i in router(texts).value().argmax(axis=1)]
    async with AccountLookup(url) as lookup:
        decisions = await serve(Triage(router, lookup), texts, workers=len(texts))
    assert [decision.category for decision in decisions] == expected
    assert len(set(expected)) == 6


@pytest.mark.anyio
async def test_priority_comes_from_the_hook_or_the_account(router, url):
    async with AccountLookup(url) as lookup:
        users = {(await lookup.acall(user))["plan"]: user for user in "abcdefgh"}
        pipeline = Triage(router, lookup)

        async def priority(*args, plan="basic", **kwargs):
            return (await pipeline.acall(*args, user_id=users[plan], **kwargs)).priority

        assert not await priority("Help, ASAP")
        pipeline.register_forward_pre_hook(flag_urgent)
        assert await priority("Help, ASAP")
        assert await priority(text="Help, ASAP")
        assert not await priority("Help, ASAP", urgent=False)
        assert not await priority("Help")
        assert await priority("Help", plan="premium")


@pytest.mark.anyio
async def test_the_lookup_ignores_proxy_variables(url, monkeypatch):
    # A proxy is sent absolute URLs, which our own server answers with 404.
    monkeypatch.setenv("http_proxy", url)
    monkeypatch.setenv("no_proxy", "")
    async with httpx.AsyncClient() as trusting:
        assert (await trusting.get(f"{url}/accounts/1")).status_code == 404
    async with AccountLookup(url) as lookup:
        assert (await lookup.acall("a/b é?"))["user_id"] == "a/b é?"


def test_the_state_carries_the_categories(router):
    blank = Router("abcdef", buckets=2**12, width=16).eval()
    blank.load_state_dict(router.state_dict())
    assert blank.categories == router.categories
    np.testing.assert_array_equal(blank(["Hello"]).value(), router(["Hello"]).value())


@pytest.mark.parametrize(
    ("tickets", "message"), [([], "no tickets"), ([Ticket("Hello", "sales")], "'sales'")]
)
def test_training_refuses_what_it_cannot_learn(router, tickets, message):
    with pytest.raises(ValueError, match=message):
        train(router, tickets)


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_banking77_accuracy_with_the_default_settings():
    train_file, test_file = banking77()
    result = run_triage("--train", train_file, "--test", test_file)
    assert accuracy(result) >= 0.91
    assert "10003 training tickets in 77 categories" in result.stdout
    assert "served 3080 tickets" in result.stdout
