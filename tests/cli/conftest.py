import json
from pathlib import Path
from typing import NamedTuple

import pytest

from msgflux.cli import main

EPOCH = 1_800_000_000_123_456_789  # more than a float can hold exactly


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs the command, in a folder of its own."""
    monkeypatch.chdir(tmp_path)

    def run(*args):
        with pytest.raises(SystemExit) as ending:
            main(args)
        return Result(ending.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def write(tmp_path):
    """Writes a tape with exact times. A call is (parent, path, start, duration, other fields)."""

    def write(name, *calls):
        header = {"format": "msgflux.tape", "version": 1, "id": "t", "entries": len(calls)}
        lines = [{**header, "dropped": 0, "values": False, "metadata": {}}]
        for index, (parent, path, start, duration, *fields) in enumerate(calls):
            line = {"id": index, "parent_id": parent, "module_id": None, "path": path}
            line |= {"name": path or "Root", "status": "ok", "inputs": [], "outputs": []}
            lines.append(
                line | {"start_ns": EPOCH + start, "duration_ns": duration} | dict(*fields)
            )
        file = Path(tmp_path, name)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("".join(json.dumps(line) + "\n" for line in lines))
        return name

    return write
