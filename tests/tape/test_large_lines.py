"""A line is refused before it is parsed, if a value in it is far past the limit."""

import subprocess
import sys
from pathlib import Path

import pytest

import msgflux as mf
from tests.support import require

SAMPLE = Path(__file__).parents[1] / "samples" / "tape-v1.jsonl"
LOAD = """
import os, resource, sys
os.environ["OPENBLAS_NUM_THREADS"] = "1"
resource.setrlimit(resource.RLIMIT_AS, (2**29, 2**29))
import msgflux as mf
mf.Tape.load(sys.argv[1])
"""


def with_line(path, line):
    header = SAMPLE.read_text().partition("\n")[0].replace('"entries":5', '"entries":1')
    path.write_text(f"{header}\n{line}\n")
    return path


@pytest.mark.parametrize(
    "form",
    ["[{}0]", '{{"values":{{"args":[{}0]}}}}', '{{"values":{{"output":[{}0]}}}}'],
    ids=["the line", "its arguments", "its output"],
)
def test_21_million_items_are_refused_in_512_mib(form, tmp_path):
    require(sys.platform == "linux", "a cap on memory needs Linux")
    path = with_line(tmp_path / "run.jsonl", form.format("[]," * 21_000_000))
    loading = subprocess.run([sys.executable, "-c", LOAD, path], capture_output=True, text=True)
    assert "line 2: a value in it is far over the limit of 500,000 items" in loading.stderr


def test_a_large_file_of_other_json_is_refused_in_512_mib(tmp_path):
    require(sys.platform == "linux", "a cap on memory needs Linux")
    rows = "[" + '{"a":[1,2,3]},' * 700_000 + "1]"
    (path := tmp_path / "data.json").write_text(f'{{"a":{rows},"b":{rows},"c":{rows}}}')
    loading = subprocess.run([sys.executable, "-c", LOAD, path], capture_output=True, text=True)
    assert "it is no msgflux tape" in loading.stderr


def test_many_values_within_the_limit_and_a_text_full_of_commas_are_read(tmp_path):
    fields = SAMPLE.read_text().splitlines()[1].partition(',"values":')[0]
    arguments = ",".join([f"[{'0,' * 499_999}0]"] * 9)
    values = f'{{"args":[{arguments}],"kwargs":[],"output":"\\"{",[" * 3_000_000}"}}'
    path = with_line(tmp_path / "run.jsonl", f'{fields},"values":{values}}}')
    [entry] = mf.Tape.load(path).entries
    assert len(entry.output) == 6_000_001
