"""The main jobs, in Firefox, by keyboard alone."""

import pytest

from tests.support.firefox import ENTER, firefox
from tests.support.ui_server import ui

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


def test_a_report_and_a_comparison(tab, report):
    with ui(report) as address:
        tab.goto(address)
        tab.expect(".line .id", ["r6", "r1"])
        tab.type(f"jj{ENTER}")
        tab.expect(".column > h2", ["Baselinecards", "Newloans"])
        tab.expect(".row[aria-selected=true] .name", ["ScriptedModel"] * 2)
        left, right = tab.value(
            "[...document.querySelectorAll('.stage')].map(one => one.getBoundingClientRect())"
        )
        assert (left["right"] < right["left"], left["height"] > 200) == (True, True)
