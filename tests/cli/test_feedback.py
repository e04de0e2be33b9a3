import codecs
import io
import os
import sys
import zipfile
from pathlib import Path

import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.observe import TapeStore

IDS = ["r1", "007", "Ab3"]
CLEAN = 'request_id,rating,expected_answer\nr1,-1,"Lost, ""or"" not"\n007,1,0042\nAb3,0.5,\n'
FEEDBACK = {
    "r1": {"rating": -1, "expected_answer": 'Lost, "or" not'},
    "007": {"rating": 1, "expected_answer": "0042"},
    "Ab3": {"rating": 0.5},
}
REPORT = (
    "Imported 3 rows by request_id, with rating, expected_answer.\nFound a tape for 3 of them.\n"
)


def record(request_id):
    metadata = {"request_id": request_id, "trace_id": f"t-{request_id}", "Ticket": request_id}
    with mf.ExecutionContext(metadata=metadata), mf.Tape() as tape:
        nn.Sequential(str.upper)("hello")
    tape.save(f"tapes/{request_id}.jsonl")


def stored():
    return {t.metadata["request_id"]: t.feedback for t in TapeStore("tapes").find() if t.feedback}


def workbook():
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo("xl/workbook.xml"), "<workbook/>")
    return data.getvalue()


@pytest.fixture
def load(run):
    """Imports this text, or these bytes, into a folder with a tape for each of `IDS`."""
    os.mkdir("tapes")
    for request_id in IDS:
        record(request_id)

    def load(content, *options):
        Path("labels.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return run("feedback", "tapes", "labels.csv", *options)

    return load


def refusal(result):
    assert (result.status, result.out) == (2, "")
    assert not os.path.exists("tapes/feedback")
    [line] = result.err.splitlines()
    return line


FORMS = {
    "clean": CLEAN,
    "semicolons": 'request_id;rating;expected_answer\nr1;-1;Lost, "or" not\n007;1;0042\nAb3;0.5;',
    "tabs": 'rating\trequest_id\texpected_answer\n-1\tr1\tLost, "or" not\n1\t007\t0042\n.5\tAb3',
    "bars": '|request_id|rating|expected_answer|\n|r1|-1|Lost, "or" not|\n|007|1|0042|\n|Ab3|.5||',
    "bom": codecs.BOM_UTF8 + CLEAN.encode(),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "titles": f'sep=,\n"Labels of May\nRequest ID\n,,\n{CLEAN}',
    "empty rows": CLEAN.replace("\n", "\n\n , ,\n"),
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "a trailing comma": CLEAN.replace("0042", "0042,"),
    "spaces": CLEAN.replace("r1,-1,", " r1\xa0, -1 ,\t").replace('not"', 'not"  '),
    "header case": CLEAN.replace("request_id,rating,expected_a", " requestId,RATING:,Expected A"),
    "an emoji": CLEAN.replace("rating", "\u2764\ufe0f Rating"),
    "a wrapped name": CLEAN.replace("expected_answer", '"Expected\nanswer"'),
    "joined files": CLEAN.replace("007,", "\ufeffRequest ID,Rating,Expected Answer,\n007,"),
}


@pytest.mark.parametrize("form", FORMS)
def test_labels_are_read_as_people_save_them(load, form):
    assert load(FORMS[form]) == (0, REPORT, "")
    assert stored() == FEEDBACK


def test_text_stays_as_written(load):
    text = 'He said ""no"" , twice\r\n\r\nrequest_id,\uff21\u2019s'
    assert load(f'request_id,Größe,उत्तर,note\r\nr1,1.0,TRUE,"{text}"').status == 0
    note = 'He said "no" , twice\n\nrequest_id,\uff21\u2019s'
    assert stored() == {"r1": {"größe": "1.0", "उत्तर": "TRUE", "note": note}}


@pytest.mark.parametrize(
    ("cell", "rating"),
    [("1", 1), ("+1", 1), ("\u22121", -1), ("\u20131", -1), ("1.0", 1), ("0", 0), ("-2.5", -2.5)],
)
def test_a_rating_is_a_number(load, cell, rating):
    load(f"request_id,rating\nr1,{cell}")
    found = stored()["r1"]["rating"]
    assert (found, type(found)) == (rating, type(rating))


@pytest.mark.parametrize("cell", ["good", "nan", "inf", "1,5", "1_0", "4/5", "-", "9" * 400])
def test_any_other_rating_is_refused(load, cell):
    line = refusal(load(f"request_id;rating\nr1;1\n007;{cell}"))
    assert f"line 3 has the rating {cell[:80]!r}. Write a number" in line


def test_later_values_win_and_an_empty_cell_sets_nothing(load):
    load("request_id,rating,note,by\nr1,1,first,Ann\nr1,-1,,")
    result = load("request_id,note,by\nr1,,Bo\n007,,")
    assert stored() == {"r1": {"rating": -1, "note": "first", "by": "Bo"}}
    assert "Imported 1 row by" in result.out
    assert "Skipped 1 row with only an id." in result.out


@pytest.mark.parametrize(
    ("content", "options", "values"),
    [
        ("Trace ID,note\nt-r1,x", [], {"note": "x"}),
        ("trace_id,request_id\nt-007,r1", [], {"trace_id": "t-007"}),
        ("TICKET,request_id\nr1,007", ["--key", "Ticket"], {"request_id": "007"}),
    ],
)
def test_the_column_that_names_the_request(load, content, options, values):
    assert "Found a tape for 1 of them." in load(content, *options).out
    assert stored() == {"r1": values}


@pytest.mark.parametrize(("request_id", "cell"), [(7, "7.0"), ("1e23", "1e23")])
def test_ids_that_look_like_numbers(load, request_id, cell):
    record(request_id)
    assert "Found a tape for 1 of them." in load(f"request_id,rating\n{cell},1").out
    assert stored() == {request_id: {"rating": 1}}


def test_feedback_may_come_before_its_tape(load):
    result = load("request_id,rating\nr1,1\nlate,-1")
    assert "Found a tape for 1 of them. The first without one is 'late'." in result.out
    record("late")
    assert stored()["late"] == {"rating": -1}


def test_it_says_when_no_row_has_a_tape(load):
    result = load("Ticket,rating\nr1,1", "--key", "ticket")
    assert result.status == 0
    assert "None has a tape in tapes: no tape there has the ticket 'r1'" in result.out
    assert "check the folder and --key" in result.out


def test_it_warns_of_labels_that_were_sorted_above_the_header(load):
    result = load("007,1\nrequest_id,rating\nr1,-1")
    assert result.status == 0
    assert "line 1 is above the header, so it was not imported" in result.err


HEAD = "request_id,note,by\nr1,fine,Ann\n"
FAULTS = {
    "it is empty": " \n",
    "no header names 'request_id' or 'trace_id'": "id,rating\nr1,1",
    "and a column of labels": "request_id\nr1",
    "no row below the header on line 1 has a label": "request_id,rating\nr1,",
    "line 3 is not UTF-8": f"{HEAD}été,x".encode("cp1252"),
    "line 1 is not UTF-8": HEAD.encode("utf-16-le"),
    'an .xlsx or has another encoding, save it as "CSV UTF-8"': workbook(),
    "line 3 has an unbalanced quote": f'{HEAD}007, "oops,Bo\nAb3,fine,Bo',
    "line 4 has an unbalanced quote": f'{HEAD}\n007,"a" "b",Bo',
    "line 3 has more cells than the header": f"{HEAD}007,yes,but,Bo",
    "line 5 has more cells than the header": f'{HEAD}Ab3,"two\nlines",Bo\n007,yes, but,',
    "line 1 names 'my_note' twice": "request_id,My Note,my-note\nr1,a,b",
    "line 2 names 'request_id' twice": "Title\nrequest_id,RequestID\nr1,007",
    "line 2 has a value in column 1, which has no name": ",request_id,note\n0,r1,a",
    "line 3 has the id 1.23E+11, which a spreadsheet has rounded": f"{HEAD}1.23E+11,a,b",
    "line 3 has the id 1E+15": f"{HEAD}1E+15,a,b",
    "line 3 has values but no request_id": f"{HEAD},a,b",
    "line 3 is one cell, '007;a;b'": f"{HEAD}007;a;b",
    "line 3 is a header with other columns": f"{HEAD}by,request_id,note\nBo,007,a",
    "line 3 has a cell of over 131,072 characters": f"{HEAD}007,{'x' * 140_000}",
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_file_that_could_be_misread_stores_nothing(load, message):
    line = refusal(load(FAULTS[message]))
    assert line.startswith("msgflux: labels.csv: ")
    assert message in line


@pytest.mark.parametrize(("part", "times"), [("x", 20_000_000), ("r1,a\n", 500_000)])
def test_the_size_limit(load, part, times):
    assert "over the limit of 20 MB or 500,000 lines" in refusal(load(HEAD + part * times))


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["tpaes", "labels.csv"], "tpaes is not a folder. Give the one with the tapes"),
        (["labels.csv", "tapes"], "labels.csv is not a folder. Give the folder first"),
        (["tapes", "lables.csv"], "lables.csv: No such file"),
        (["tapes", "labels.csv", "--key", "ticket"], "no header names 'ticket'"),
        (["tapes", "labels.csv", "--key", ""], "no header names ''"),
        (["tapes", "labels.csv", "--redact", "os:sep"], "takes an mf.Redactor"),
    ],
)
def test_a_wrong_argument_stores_nothing(load, run, args, message):
    Path("labels.csv").write_text(CLEAN)
    assert message in refusal(run("feedback", *args))
    assert sorted(os.listdir()) == ["labels.csv", "tapes"]


def test_values_pass_the_redactor(load, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("label_rules.py").write_text("import msgflux\nrules = msgflux.Redactor(keys=['email'])")
    content = "request_id,Email,Password,note\nr1,ann@example.com,hunter2,fine"
    assert "'email' is redacted" in refusal(
        load(content, "--redact", "label_rules:rules", "--key", "email")
    )
    assert load(content, "--redact", "label_rules:rules").status == 0
    assert stored()["r1"]["note"] == "fine"
    [text] = map(Path.read_text, Path("tapes/feedback").iterdir())
    assert "ann@" not in text
    assert "hunter2" not in text
