import itertools
import json
import os
import random
import subprocess
import sys
from contextlib import redirect_stdout, suppress
from pathlib import Path

import httpx
import pytest

import msgflux as mf
import msgflux.nn as nn

COMMAND = [sys.executable, "-m", "msgflux"]
ROOT = (None, "", 0, 1000)


def test_show_prints_the_tree_and_unfolds_it(run):
    with mf.Tape() as tape:
        nn.Map(lambda x: x)(range(30))
    tape.save("a.jsonl.gz")
    assert run("show", "a.jsonl.gz") == (0, f"{tape}\n", "")
    assert "item=29" not in str(tape)
    assert "item=29" in run("show", "--all", "a.jsonl.gz").out


def test_details_are_values_and_frames_of_bounded_length(run):
    def fail(reply, text, number):
        raise ValueError("one\ntwo")

    with mf.Tape(values=True) as tape, suppress(ValueError):
        nn.Lambda(fail)(httpx.Response(200, text="body"), "x" * 10**6, number=10**5000)
    tape.save("a.jsonl")
    out = run("show", "-d", "a.jsonl").out
    assert "reply = <Response 200 'body'>" in out
    assert "(1,000,000 long)" in out
    assert "number = <integer of 16,610 bits>" in out
    assert "    raised ValueError: one\n           two\n" in out
    assert f"{__file__}:{fail.__code__.co_firstlineno + 1} in fail" in out
    assert len(out) < 2000


def test_details_give_a_message_once(run):
    with mf.Tape(error_messages=True) as tape, suppress(ZeroDivisionError):
        nn.Sequential(lambda: 1 / 0)()
    tape.save("a.jsonl")
    raised = [line for line in run("show", "-d", "a.jsonl").out.splitlines() if "raised" in line]
    assert [line.partition("raised ")[2] for line in raised] == [
        "ZeroDivisionError",
        "ZeroDivisionError: division by zero",
    ]


def test_show_lists_a_folder_oldest_first(run, write):
    write("t/a.jsonl", (None, "", 9, 2000), (0, "x", 9, 1, {"status": "error"}))
    write("t/b.jsonl", (None, "load", 0, 1000), (None, "pay", 2000, 1000, {"status": "error"}))
    write("t/in/c.jsonl", (None, "\x1b", 5, 0, {"status": "running"}))
    write("t/d.jsonl")
    Path("t/bad.jsonl").write_text("nonsense")
    status, out, err = run("show", "t")
    assert (status, err.count("\n"), "bad.jsonl" in err) == (0, 1, True)
    assert out.splitlines() == [
        "t/d.jsonl     empty           -  -",
        "t/b.jsonl     error        3 µs  load +1",
        "t/in/c.jsonl  running         -  \\x1b",
        "t/a.jsonl     ok           2 µs  Root",
    ]


def test_where_picks_tapes_by_their_metadata(run):
    for name, user in (("a", 1), ("b", 1), ("c", 12)):
        with mf.ExecutionContext(metadata={"user": user, "q": f"x={name}"}), mf.Tape() as tape:
            nn.Lambda(abs)(1)
        tape.save(f"{name}.jsonl.gz")
    lines = run("show", ".", "--where", "user=1").out.splitlines()
    assert [line.split()[0] for line in lines] == ["./a.jsonl.gz", "./b.jsonl.gz"]
    [line] = run("show", ".", "--where", "user=1", "--where", "q=x=b").out.splitlines()
    assert line.endswith("abs  user=1  q=x=b")


def test_self_time_counts_overlapping_children_once(run, write):
    spans = [(100, 300), (200, 300), (250, 10), (900, 500)]  # the last outlives its parent
    write("a.jsonl", ROOT, *((0, "child", *span) for span in spans))
    rows = json.loads(run("stats", "--json", "a.jsonl").out)["paths"]
    assert [(row["path"], row["self_ns"]) for row in rows] == [("child", 1110), ("", 500)]


def test_stats_tell_a_wrapper_from_its_step(run, write):
    statuses = ["error"] * 3 + ["cancelled"] * 2 + ["ok"] * 95
    steps = [(0, "api", 0, 1000 * n, {"status": s}) for n, s in enumerate(statuses, 1)]
    running = (0, "open", 0, 0, {"status": "running"})
    write("a.jsonl", (None, "api", 0, 200_000, {"name": "Retry"}), *steps, running)
    assert run("stats", "a.jsonl").out.splitlines() == [
        "1 tape, 102 calls",
        "path  name   count  errors     p50     p95    self  share",
        "api   api      100       3   50 µs   95 µs  5.0 ms    98%",
        "api   Retry      1       0  200 µs  200 µs  100 µs     2%",
        "open  open       1       0       -       -    0 µs     0%",
    ]


def test_stats_search_folders_and_skip_damaged_files(run, write):
    for name in ("t/a.jsonl", "t/deep/er/b.jsonl", "t/.c.jsonl.1f.tmp", "t/notes.txt"):
        write(name, ROOT)
    mf.Tape.load("t/a.jsonl").save("t/d.jsonl.gz")
    Path("t/bad.jsonl").write_text("nonsense")
    status, out, err = run("stats", "--json", "t", "t/a.jsonl")
    assert (status, json.loads(out)["tapes"], json.loads(out)["skipped"]) == (0, 3, 1)
    [line] = err.splitlines()
    assert "bad.jsonl" in line


def test_exported_slices_nest_only_under_their_parents(run, write):
    rng, calls = random.Random(0), [(None, "", 0, 100_000)]
    for index in range(1, 300):
        parent = rng.randrange(index)
        _, _, start, length = calls[parent]
        calls.append((parent, "c", start + rng.randint(0, length), rng.randint(0, length // 2)))
    assert run("export", write("a.jsonl", *calls)).status == 0
    events = json.loads(Path("a.trace.json").read_text())["traceEvents"]
    slices = [event for event in events if event["ph"] == "X"]
    spans = {int(e["args"]["id"]): (round(e["ts"] * 1000), round(e["dur"] * 1000)) for e in slices}
    assert spans == {index: call[2:] for index, call in enumerate(calls)}
    nested = 0
    for outer, inner in itertools.combinations(slices, 2):
        a, b = int(outer["args"]["id"]), int(inner["args"]["id"])
        if outer["tid"] == inner["tid"] and spans[b][0] < sum(spans[a]):
            nested += 1
            assert sum(spans[b]) <= sum(spans[a])
            while b not in (a, None):
                b = calls[b][0]
            assert b == a
    assert nested > 50


@pytest.mark.parametrize("command", ["view", "export"])
def test_output_never_replaces_a_tape(run, write, command):
    before = Path(write("a.tape", ROOT)).read_text()
    os.symlink("a.tape", "link.html")
    for output in ("a.tape", "./a.tape", "link.html", write("b.jsonl", ROOT)):
        status, _, err = run(command, "a.tape", "-o", output)
        assert (status, Path(output).read_text()) == (2, before)
        assert "would overwrite" in err
    assert run(command, "a.tape", "-o", "out").status == 0
    assert run(command, "a.tape", "-o", "-").out == Path("out").read_text("utf-8")


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ("show absent", "absent: No such file"),
        ("view empty", "is a folder"),
        ("show empty", "no readable"),
        ("show . --where user=1", "tape with user=1 in ."),
        ("show . --where r1", "takes KEY=VALUE"),
        ("show . --details", "for one tape"),
        ("show junk", "no msgflux tape"),
        ("stats empty", "no readable"),
        ("stats a.jsonl absent", "absent: No such file"),
        ("diff a.jsonl junk", "no msgflux tape"),
        ("diff a.jsonl", "Missing argument 'SECOND'"),
        ("view a.jsonl -o absent/a.html", "absent/a.html: No such file"),
        ("export a.jsonl -o empty", "regular file"),
        ("shwo", "No such command"),
    ],
)
def test_an_error_is_one_line(run, write, args, cause):
    write("a.jsonl", ROOT)
    Path("junk").write_bytes(b"\xff\x00")
    Path("empty").mkdir()
    status, out, err = run(*args.split())
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert cause in err


def test_a_torn_tape_is_shown_with_a_warning(run, write):
    file = Path(write("a.jsonl", ROOT, (0, "x", 0, 1)))
    file.write_text(file.read_text()[:-20])
    status, out, err = run("show", "a.jsonl")
    assert (status, err.count("\n")) == (0, 1)
    assert "Root" in out
    assert "cut short" in err


@pytest.mark.parametrize(
    "args", ["show -d", "stats", "stats --json", "export -o -", "diff b.jsonl"]
)
def test_a_tapes_control_characters_never_reach_the_terminal(run, write, args):
    text = "\x1b[2J\x9b\u202e\rforged"
    error = {"type": text, "message": text, "frames": [f"\n{text}"]}
    write("a.jsonl", (None, "", 0, 1, {"name": text, "error": error, "attributes": {text: text}}))
    write("b.jsonl", ROOT)
    out = run(*args.split(), "a.jsonl").out
    assert "forged" in out
    assert out.replace("\n", "").isprintable()


def test_an_ascii_console_gets_ascii(write, tmp_path):
    write("a.jsonl", ROOT, (0, "café", 0, 2000))
    env = os.environ | {"PYTHONIOENCODING": "ascii"}
    out = subprocess.check_output([*COMMAND, "show", tmp_path / "a.jsonl"], env=env)
    assert b"`- caf\\xe9() -> ()" in out
    assert b"2 us" in out


def test_a_closed_pipe_ends_quietly(write, tmp_path):
    reading, writing = os.pipe()
    os.close(reading)
    command = [*COMMAND, "show", tmp_path / write("a.jsonl", ROOT)]
    process = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (process.returncode, process.stderr) == (141, b"")


def test_stats_line_up_after_wide_characters_and_count_what_is_lost(run, write):
    write("t/a.jsonl", (None, "東京都", 0, 2000), (None, "cafe\u0301", 0, 1000))
    with mf.Tape(max_entries=0) as tape, mf.traced("lost"):
        pass
    tape.save("t/b.jsonl")
    Path("t/c.jsonl").write_text("nonsense")
    assert run("stats", "t").out.splitlines() == [
        "2 tapes, 2 calls, 1 more dropped, 1 file skipped",
        "path    name    count  errors   p50   p95  self  share",
        "東京都  東京都      1       0  2 µs  2 µs  2 µs    67%",
        "cafe\u0301    cafe\u0301        1       0  1 µs  1 µs  1 µs    33%",
    ]


def test_details_continue_the_branches(run):
    with mf.Tape(values=True) as tape, mf.traced("a", 1):
        with mf.traced("b", 2), mf.traced("c", 3):
            pass
        with mf.traced("d", 4):
            pass
    tape.save("a.jsonl")
    assert [line for line in run("show", "-d", "a.jsonl").out.splitlines() if "args" in line] == [
        "│   args[0] = 1",
        "│  │   args[0] = 2",
        "│         args[0] = 3",
        "       args[0] = 4",
    ]


def test_an_exported_call_that_was_still_running_lasts_to_the_end(run, write):
    write("a.jsonl", (None, "", 0, 0, {"status": "running"}), (0, "done", 1000, 2000))
    events = json.loads(run("export", "a.jsonl", "-o", "-").out)["traceEvents"]
    slices = [(e["name"], e["tid"], e["ts"], e["dur"]) for e in events if e["ph"] == "X"]
    assert slices == [("Root", 1, 0, 3), ("done", 1, 1, 2)]


def test_no_arguments_give_the_help(run):
    status, _, err = run()
    assert status == 2
    assert "Commands:" in err


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_output_that_cannot_be_written_is_reported_once(run, write):
    with open("/dev/full", "w") as full, redirect_stdout(full):
        result = run("show", write("a.jsonl", ROOT))
    assert result == (2, "", "msgflux: No space left on device.\n")
