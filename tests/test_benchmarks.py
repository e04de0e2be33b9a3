"""The harness of benchmarks/. No figure is timed here."""

import json
import subprocess
import sys

import httpx
import pytest

from benchmarks import Row, few_shot, race
from benchmarks._page import ON_PAGE, page
from benchmarks._run import FOLDER, names
from msgflux.agents import ChatModel


def benchmarks(*args):
    command = [sys.executable, "-m", "benchmarks", *args]
    return subprocess.run(command, cwd=FOLDER.parent, capture_output=True, text=True)


def test_the_page_has_its_rows_and_their_methods_and_names_the_other_benchmarks():
    rows = [Row("won", "p", 1e-6, 4e-6), Row("lost", "p", 8, 4), Row("x", "p", 1, 1, on_page=False)]
    text = page({"calls": rows})
    assert [line for line in text.splitlines() if line.startswith("|")][2:] == [
        "| won  | p    | 1 µs | 4 µs   | 0.25  |",
        "| lost | p    | 8 s  | 4 s    | 2     |",
    ]
    assert "### `calls`\n\nWhat calling a module costs" in text
    assert "Also printed" not in text
    assert "- `memory`: Whether tapes stay apart" in text
    assert "- `calls`" not in text


def test_the_pages_benchmarks_exist():
    assert set(ON_PAGE) < set(names())


def test_sides_take_turns_after_a_warm_up_that_is_not_counted():
    order, costs = [], {"a": 10, "b": 30}
    sides = {name: lambda name=name: order.append(name) for name in costs}
    times = race(sides, 10, 2, sum, clock=lambda: sum(map(costs.get, order)))
    assert "".join(order) == "ab" + "ab" + "ba"
    assert times == {"a": 2, "b": 6}


@pytest.mark.parametrize(
    ("args", "message"),
    [(["absent"], "no benchmark is called 'absent'"), (["--write", "calls"], "takes no names")],
)
def test_bad_arguments_are_refused(args, message):
    result = benchmarks(*args)
    assert result.returncode == 2
    assert message in result.stderr


def test_a_benchmark_that_cannot_run_fails_the_command(monkeypatch):
    monkeypatch.delenv("BANKING77_DIR", raising=False)
    result = benchmarks("router")
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith("router: ")  # it lacks its data, or PyTorch


def test_the_few_shot_experiment_counts_wrong_answers_and_records_once(monkeypatch, tmp_path):
    asked = []

    def always_card(request):
        asked.append(json.loads(request.content)["messages"][1]["content"])
        message = {"role": "assistant", "content": "card"}
        return httpx.Response(200, json={"choices": [{"message": message}]})

    transport = httpx.MockTransport(always_card)
    model = ChatModel("smol", base_url="http://127.0.0.1/v1", transport=transport)
    monkeypatch.setattr(few_shot, "small_model", lambda *_: model)
    tickets = {
        part: [few_shot.Ticket(f"{word} {part}", word) for word in ("card", "refund")]
        for part in ("learn", "evaluate")
    }
    for _ in range(2):
        rows = few_shot.experiment("", tickets, str(tmp_path))
        assert {row.peer: (row.ours, row.theirs) for row in rows} == {
            "no examples": (1, 1),
            "nearest label alone": (1, 0),
            "random examples": (1, 1),
        }
    assert (asked.count("card learn"), asked.count("card evaluate")) == (1, 5)
