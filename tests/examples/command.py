"""Run examples/triage.py as a user does."""

import os
import re
import subprocess
import sys
from pathlib import Path

import triage
from tests.support import require


def run_triage(*args, **env):
    return subprocess.run(
        [sys.executable, "-W", "error", triage.__file__, *args],
        env=os.environ | {"PYTHONIOENCODING": "utf-8"} | env,
        capture_output=True,
        encoding="utf-8",
    )


def accuracy(result):
    assert result.returncode == 0, result.stderr
    return float(re.fullmatch(r"accuracy: (\d\.\d{3})", result.stdout.splitlines()[-1])[1])


def banking77():
    """Its training file and its test file."""
    folder = os.environ.get("BANKING77_DIR", "")
    train_file, test_file = Path(folder, "train.csv"), Path(folder, "test.csv")
    require(
        bool(folder) and train_file.is_file() and test_file.is_file(),
        "set BANKING77_DIR to a folder with BANKING77's train.csv and test.csv",
    )
    return train_file, test_file
