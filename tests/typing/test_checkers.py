"""Type checkers see the signatures of `forward` and `aforward` through `m(...)` and `acall`."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support import require

HERE = Path(__file__).parent
SAMPLES = sorted(str(path) for path in HERE.glob("*.py") if not path.name.startswith("test_"))


def check(*command, **environment):
    process = subprocess.run(
        [sys.executable, "-m", *command, *SAMPLES],
        cwd=HERE.parents[1],
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def test_mypy():
    report = check("mypy", "--strict", "--warn-unused-ignores", "--follow-imports=silent")
    assert f"no issues found in {len(SAMPLES)} source file" in report


@pytest.mark.slow
def test_pyright():
    require(find_spec("pyright"), "pyright, from the `slow` dependency group")
    # The variable stops pyright's launcher from asking the network for a newer version.
    report = check("pyright", "--pythonpath", sys.executable, PYRIGHT_PYTHON_IGNORE_WARNINGS="1")
    assert "0 errors, 0 warnings" in report
