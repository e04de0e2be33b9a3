"""The pytest plugin. PYTEST_DONT_REWRITE"""

import re
import zlib
from collections.abc import Generator, Iterator
from pathlib import Path

import pytest

from msgflux.replay.internal import Player, Rebuilder, check_whole
from msgflux.runtime import register_global_hooks
from msgflux.runtime.internal import process
from msgflux.tape import Tape
from msgflux.tape.internal import log_of

_PASSED = pytest.StashKey[bool]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--record-tapes",
        action="store_true",
        help="Let tests that use recorded_calls really make their external calls, and store them.",
    )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.when == "call":
        item.stash[_PASSED] = report.passed
    return report


@pytest.fixture
def recorded_calls(request: pytest.FixtureRequest) -> Iterator[Path]:
    """Answers the test's external calls from its tape, in every thread. Gives the tape's path.

    With `--record-tapes` the calls are really made instead, and stored if the test passes.
    """
    path = _tape_path(request.node)
    if request.config.getoption("--record-tapes"):
        tape = Tape(values=True)
        with register_global_hooks(tape):
            yield path
        log_of(tape).close()
        if request.node.stash.get(_PASSED, False):
            path.parent.mkdir(parents=True, exist_ok=True)
            tape.save(path)
        return

    if not path.exists():
        pytest.fail(f"There is no tape at {path}. Run the test once with --record-tapes.", False)
    tape = Tape.load(path)
    check_whole(log_of(tape))
    player = Player(log_of(tape), None, None, Rebuilder({}, (), None))
    player.advice = "In a test with recorded_calls, record it again with --record-tapes instead."
    with process.add(player):
        yield path
    if player.failure is not None and request.node.stash.get(_PASSED, False):
        raise player.failure  # the code under test had caught it


def _tape_path(test: pytest.Item) -> Path:
    name = test.nodeid.partition("::")[2].replace("::", ".")
    safe = re.sub(r"[^a-z0-9_.-]+", "_", name.lower())[:100]
    if safe != name:  # two names may differ only in what a file system would not keep
        safe += f"-{zlib.crc32(name.encode('utf-8', 'replace')):08x}"
    return test.path.parent / "tapes" / test.path.stem / f"{safe}.jsonl"
