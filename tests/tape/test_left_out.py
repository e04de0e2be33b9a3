"""What a file leaves out of a value: its secrets, and what cannot be stored."""

import re
import threading

import msgflux as mf
import msgflux.nn as nn
from tests.support.effects import App
from tests.support.exact import locked_line, outside, record, replayed, saved


def test_booleans_and_none_are_never_redacted():
    flags = {"has_password": False, "token": None, "auth": True, "note": "secret=false"}
    assert replayed(flags) == flags
    assert replayed({"password": 0}) == {"password": "[redacted]"}


def test_a_file_names_the_keys_that_its_redactor_was_given():
    with mf.Tape(values=True, redact=mf.Redactor(keys=["Tax-ID"])) as tape:
        outside(list)()
    assert saved(tape)[0]["redacted_keys"] == ["taxid"]


def test_what_cannot_be_stored_is_logged_unless_an_error_holds_it(caplog):
    # A process logs each type once for a path, so no other test may have these paths.
    app = App(
        lambda self: (
            self.unstored_arguments([iter([]), 1], b=locked_line()),
            self.unstored_in_error(ValueError(threading.Lock())),
            self.unstored_as_too_large([threading.Lock(), "a" * 2**25]),
        ),
        unstored_arguments=nn.Lambda(lambda a, b: None),
        unstored_in_error=nn.Lambda(lambda a: None),
        unstored_as_too_large=nn.Lambda(lambda a: None),
    )
    record(app)
    assert re.findall(r"cannot store the (\w+) in the call of \w+ at '(\w*)'", caplog.text) == [
        ("list_iterator", "unstored_arguments"),
        ("lock", "unstored_arguments"),
        ("list", "unstored_as_too_large"),
    ]
