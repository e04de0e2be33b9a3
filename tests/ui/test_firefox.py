"""The main jobs, in Firefox, by keyboard alone."""

import pytest

from msgflux.agents import Agent
from msgflux.testing import ScriptedModel
from tests.support.firefox import ENTER, firefox
from tests.support.ui_server import ui
from tests.ui.conftest import LONG_RULES

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def running():
    with firefox() as tab:
        yield tab


@pytest.fixture
def tab(running):
    yield running
    assert running.errors == []


def test_search_read_and_label(tab, store, folder):
    with ui(folder) as address:
        tab.goto(address)
        tab.expect(".failures .what", ["KeyError in account"])
        tab.type("/either")
        tab.expect(".line .id", ["r5"])
        tab.type(ENTER)
        tab.wait_for("document.activeElement.className", "line error")
        tab.type(ENTER)
        tab.expect(".row[aria-selected=true] .name", ["✗ _account"])
        tab.type(f"caccounts{ENTER}")
        tab.expect(".line .tag", ["bad", "expected: accounts"])
        tab.goto("about:blank")
    assert next(store.find("either")).feedback == {"rating": -1, "expected": "accounts"}


def test_a_long_chat_is_searched_through_the_server(tab, serve, folder):
    serve({"r1": "Hello"}, module=Agent(ScriptedModel(["Hi"]), instructions=LONG_RULES))
    with ui(folder) as address:
        tab.goto(f"{address}tape?file={max(folder.glob('2*')).name}")
        tab.expect(".row .name", ["Agent", "ScriptedModel"])
        tab.type("/needle's")
        tab.expect(".details mark", ["needle's"])
        tab.expect(".row[aria-selected=true] .name", ["ScriptedModel"])


def test_a_report_and_a_comparison(tab, report):
    with ui(report) as address:
        tab.goto(address)
        tab.expect(".line .id", ["r6", "r1"])
        tab.type(f"jj{ENTER}")
        tab.expect(".column .answer", ["cards", "loans"])
        tab.expect(".row[aria-selected=true] .name", ["ScriptedModel"] * 2)
        left, right = tab.value(
            "[...document.querySelectorAll('.stage')].map(one => one.getBoundingClientRect())"
        )
        assert (left["right"] < right["left"], left["height"] > 200) == (True, True)
