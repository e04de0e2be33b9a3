import contextlib

import pydantic
import pytest

import msgflux as mf
import msgflux.nn as nn


class Open(pydantic.BaseModel, extra="allow"):
    pass


def test_times_line_up_after_wide_and_combining_characters():
    names = ["abcd", "東京", "cafe\u0301", "🙂ab"]  # each takes four columns
    with mf.Tape() as tape:
        for name in ["abcdefgh", *names]:
            with mf.traced(name):
                pass
    for entry in tape.entries:
        entry.duration_ns = 1_000
    assert str(tape).splitlines()[2:] == [f"{name}() → None          1 µs" for name in names]


def test_an_integer_too_long_to_print_is_described():
    huge = 2**20_000
    with mf.ExecutionContext(metadata={"n": huge}), mf.Tape() as tape, mf.traced("step"):
        mf.annotate(inside=[huge])
    heading, line = str(tape).splitlines()
    assert heading.endswith("n=<integer of 20,001 bits>")
    assert line.endswith("inside=[<integer of 20,001 bits>]")


def test_a_secret_in_a_name_is_not_printed():
    with mf.Tape() as tape, mf.traced("GET /x?api_key=hunter2"), mf.traced("parse"):
        pass
    assert "hunter2" not in str(tape)
    assert "GET /x?api_key=[redacted]()" in str(tape)


def test_a_secret_in_a_key_a_keyword_or_a_childs_name_is_neither_printed_nor_drawn():
    secret = "key_0123456789"
    inner = nn.Lambda(lambda *args, **kwargs: mf.annotate(**{secret: 1}, seen={secret: 2}))
    inner.name, inner.weights = f"for {secret}", {secret: nn.Parameter([1.0])}
    outer = nn.Parallel({secret: inner})
    policy = mf.Redactor(patterns=[r"key_\d+"])
    with mf.ExecutionContext(metadata={secret: 3}), mf.Tape(values=True, redact=policy) as tape:
        outer({secret: 4}, Open(**{secret: 5}), **{secret: 6})
    assert secret not in str(tape) + tape._repr_html_()
    heading, _, line = str(tape).splitlines()
    assert heading.endswith("[redacted]=3")
    assert line.startswith("└─ [redacted]: for [redacted](dict, Open, [redacted]=int)")
    assert line.endswith("[redacted]=1  seen={'[redacted]': 2}")


def test_only_a_type_is_shortened_to_none():
    with mf.Tape() as tape, mf.traced("NoneTypeCheck", None):
        pass
    assert "NoneTypeCheck(None) → None" in str(tape)


def test_a_call_that_has_not_ended_says_so_in_place_of_a_time():
    with mf.Tape() as tape, mf.traced("open"):
        assert str(tape).splitlines()[1].split() == ["open()", "running"]


def test_a_message_is_shown_only_where_its_error_began():
    def fail():
        raise ValueError("inner")

    def reword():
        try:
            nn.Retry(fail, attempts=2, backoff=0)()
        except ValueError as error:
            raise ValueError("outer") from error

    with mf.Tape() as tape, pytest.raises(ValueError, match="outer"):
        nn.Sequential(reword)()
    assert [line.partition("✗ ")[2] for line in str(tape).splitlines()[1:]] == [
        "ValueError",
        "ValueError: outer",
        "ValueError",
        "ValueError: inner",
        "ValueError: inner",
    ]
    assert tape.entries[0].error.message == "outer"


def test_a_deep_call_shows_its_depth_and_is_indented_no_further():
    with mf.Tape() as tape, contextlib.ExitStack() as blocks:
        for _ in range(200):
            blocks.enter_context(mf.traced("a"))
    lines = [line.partition("a()")[0] for line in str(tape).splitlines()[1:]]
    assert lines[30] == " " * 87 + "└─ "
    assert lines[31:] == [" " * 90 + f"[{depth}] " for depth in range(31, 200)]
