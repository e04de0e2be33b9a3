"""The harness of benchmarks/. No figure is timed here."""

from importlib.util import find_spec

import pytest

from benchmarks import Row
from benchmarks._run import Result, run
from tests.support import require

pytestmark = pytest.mark.slow


def test_the_page_keeps_earlier_results_and_owns_up_to_the_rest(tmp_path):
    require(find_spec("matplotlib"), "needs matplotlib")
    from benchmarks._page import write

    (tmp_path / "benchmarks").mkdir()
    (tmp_path / "docs" / "images").mkdir(parents=True)
    rows = [Row("won", "p", 1, 4, 0.5), Row("short", "p", 3, 4, 0.5), Row("lost", "p", 8, 4)]
    write({"calls": Result(rows), "flow": Result([Row("stale", "p", 1, 2)])}, tmp_path)
    page = write({"flow": Result([], "Failed.", failed=True)}, tmp_path).read_text("utf-8")

    losses, results = page.split("## Where we lose")[1].split("## Results")
    assert [row.work for row in rows if f"| {row.work} " in losses] == ["short", "lost"]
    assert all(text in results for text in ("| won ", "*Failed.*", "What calling a module costs"))
    assert "1 of 2 targets" in page
    assert "| stale " not in page
    assert (tmp_path / "docs" / "images" / "performance.png").read_bytes().startswith(b"\x89PNG")


def test_a_skip_is_not_a_failure(monkeypatch):
    require(find_spec("torch"), "needs PyTorch")
    monkeypatch.delenv("BANKING77_DIR", raising=False)
    skipped = run("router")
    assert (skipped.rows, skipped.failed) == ([], False)
    assert "BANKING77_DIR" in skipped.note
    assert run("absent").failed
