import datetime as dt
import json
import logging
from contextlib import suppress
from dataclasses import dataclass

import anyio
import numpy as np
import pytest
import structlog
from pythonjsonlogger.json import JsonFormatter

import msgflux as mf
import msgflux.nn as nn
from msgflux.observe import LoggingHooks


@dataclass
class Point:
    x: int
    password: str


class Outer(nn.Module):
    def __init__(self, step=str):
        super().__init__()
        self.inner = nn.Lambda(step)

    def forward(self, value):
        mf.annotate(cache="hit")
        return self.inner(value)


def fail(value):
    raise ValueError(value)


@pytest.fixture
def run(caplog):
    caplog.set_level(logging.DEBUG, "msgflux.calls")

    def run(module, value, metadata=None, **options):
        context = mf.ExecutionContext(hooks=[LoggingHooks(**options)], metadata=metadata)
        with context, suppress(ValueError):
            module(value)
        return caplog.records

    return run


def test_each_call_gets_one_record(run):
    inner, outer = run(Outer(), 1, {"name": "a field of LogRecord too"})
    assert (inner.levelname, inner.path, inner.status) == ("DEBUG", "inner", "ok")
    assert (outer.levelname, outer.path, outer.call_name) == ("INFO", "", "Outer")
    assert (inner.parent_id, outer.parent_id) == (outer.call_id, None)
    assert inner.trace_id == outer.trace_id
    assert 0 < inner.duration_ms < outer.duration_ms
    assert (outer.attributes, outer.name) == ({"cache": "hit"}, "msgflux.calls")
    assert outer.metadata == {"name": "a field of LogRecord too"}


def test_a_failure_names_its_type_and_line(run):
    inner, outer = run(Outer(fail), "private")
    assert (inner.levelname, outer.levelname) == ("WARNING", "ERROR")
    assert outer.error_type == "ValueError"
    assert outer.error_frames[-1] == f"{__file__}:{fail.__code__.co_firstlineno + 1} in fail"
    assert outer.getMessage().endswith(f"ValueError at {outer.error_frames[-1]}")


def test_the_outermost_call_is_the_first_that_it_sees(run):
    with mf.Tape(), mf.traced("host"):
        assert [record.levelname for record in run(Outer(), 1)] == ["DEBUG", "INFO"]


@pytest.mark.anyio
async def test_a_cancelled_call_is_no_error(caplog):
    caplog.set_level(logging.DEBUG, "msgflux.calls")
    with mf.ExecutionContext(hooks=[LoggingHooks()]), anyio.move_on_after(0):
        await nn.Lambda(anyio.sleep).acall(60)
    assert [(r.levelname, r.status) for r in caplog.records] == [("INFO", "cancelled")]


@pytest.mark.parametrize(
    "formatter",
    [
        JsonFormatter(),
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=[structlog.stdlib.ExtraAdder()],
            processor=structlog.processors.JSONRenderer(),
        ),
    ],
)
def test_json_formatters_pick_up_the_fields(run, formatter):
    record = run(Outer(), [1, None], {"request_id": "r1"}, values=True)[-1]
    expected = {
        "path": "",
        "status": "ok",
        "trace_id": record.trace_id,
        "duration_ms": record.duration_ms,
        "metadata": {"request_id": "r1"},
        "arguments": {"value": [1, None]},
        "output": "[1, None]",
    }
    assert json.loads(formatter.format(record)).items() >= expected.items()


def test_a_record_factory_may_use_the_same_names(run):
    original = logging.getLogRecordFactory()

    def factory(*args, **kwargs):
        record = original(*args, **kwargs)
        record.trace_id = None
        return record

    logging.setLogRecordFactory(factory)
    try:
        assert len(run(Outer(), 1)[-1].trace_id) == 32
    finally:
        logging.setLogRecordFactory(original)


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        (Point(1, "p"), {"x": 1, "password": "[redacted]"}),
        ({1: (2, {3})}, {"1": [2, [3]]}),
        (b"a\xff", "a\\xff"),
        (dt.date(2020, 1, 2), "2020-01-02"),
        (np.float32(0.5), 0.5),
        (np.array([1.0, np.nan]), [1.0, "nan"]),
        (np.zeros((100, 3), np.float32), "float32[100, 3]"),
        (np.array(["a", "b"]), ["a", "b"]),
        (2**60, 2**60),
        (KeyError(1), "KeyError: 1"),
        (iter([]), "<list_iterator: tapes do not store this type>"),
        ("x" * 10**6, "x" * 4000 + "… (1,000,000 characters)"),
        ("x" * 2**25, "x" * 4000 + "… (33,554,432 characters)"),
        (b"x" * 10**6, "x" * 4000 + "… (1,000,000 bytes)"),
        (list(range(10**6)), str(list(range(2000)))[:4000] + "…"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_values_are_plain_json(run, value, shown):
    assert run(Outer(), value, values=True)[-1].arguments == {"value": shown}


@pytest.mark.parametrize("before", [3990, 10_000, 35_990])
def test_a_secret_is_not_shown_by_halves_where_a_long_text_is_cut(run, before):
    """Redaction shortens the text, which brings its later parts into view."""
    text = f"password={'p' * before} <begin>{'hunter2 ' * 400}<end>{'x' * 100_000}"
    redact = mf.Redactor(patterns=["<begin>.*<end>"])
    for value in (text, text.encode(), [text]):
        shown = run(Outer(), value, values=True, redact=redact)[-1].arguments["value"]
        assert "hunter" not in str(shown)


def test_no_more_of_a_value_is_read_than_could_be_shown(run):
    reads = []

    @dataclass
    class Row:
        text: str

        def __getattribute__(self, name):
            reads.append(name)
            return "x" * 1000

    run(Outer(len), [Row("")] * 100_000, values=True)
    assert 0 < len(reads) < 200


def test_arguments_are_as_they_were_at_the_start(run):
    assert run(Outer(list.clear), [1], values=True)[-1].arguments == {"value": [1]}


def test_a_disabled_level_reads_no_value(caplog):
    reads = []

    @dataclass
    class Watched:
        x: int = 0

        def __getattribute__(self, name):
            reads.append(name)

    for level, read in ((logging.WARNING, False), (logging.INFO, True)):
        caplog.set_level(level, "msgflux.calls")
        with mf.ExecutionContext(hooks=[LoggingHooks(values=True)]):
            Outer(lambda value: 1)(Watched())
        assert ("x" in reads) is read


@pytest.mark.parametrize("step", [str, fail])
def test_no_text_can_forge_a_line(run, step):
    forged = "%s\nERROR forged\r\x1b[2J\x85\u2028\ud800"
    module = Outer(step)
    module.name = forged
    records = run(module, forged, {forged: forged}, values=True)
    assert len(records) == 2
    for record in records:
        assert record.getMessage().isprintable()
        assert all(str(field).isprintable() for field in vars(record).values())


@pytest.mark.parametrize("options", [{"logger": "name"}, {"values": "false"}, {"redact": ["a"]}])
def test_bad_options_are_refused(options):
    with pytest.raises(mf.errors.UsageError, match=next(iter(options))):
        LoggingHooks(**options)
