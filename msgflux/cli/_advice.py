"""msgflux's advice names Python's keywords. For the command, it must name the options.

A message may also quote a user's values and errors, which must stay as they are. So each pattern is
a phrase of msgflux's own, and holds only at the start or the end of the message.
"""

import re

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_AS_OPTIONS = {
    rf"live=\[({_QUOTED})\](?= to (really make the call|go on without it|let it)"
    rf"(, or stubs=\{{\1: \.\.\.\}} to answer it)?\.$)": r"--live \1",
    r"allow_redacted=True(?= to (get it so|run it with '\[redacted\]' in their place)\.$)": (
        "--allow-redacted"
    ),
    r"(?<=around it, or pass )allow_redacted=True\.$": "--allow-redacted.",
    r"entry=(?=, (such as the one that failed|or record each request on a tape of its own)\.$)": (
        "--nth or --entry"
    ),
    r"(?<=returns it, or pass )types=\[(\w+)\]\.$": r"--type package.module:\1.",
    rf"(?<=take only the tapes with )has_feedback=({_QUOTED})\.$": r"--with-feedback \1.",
    r"baseline=(?=(, which makes it again| to ask it again too)\.$)": "--baseline",
    r"(?<=If it has a model, add that to )live=\.$": "--live.",
    r"give TapeStore the recorder's redact=\.$": "give --redact the recorder's Redactor.",
    r"^(|[^:]+ would have an effect, but )live=(?= has | was given)": r"\1--live",
    r"^(|[^:]+ would have an effect, but )stubs=(?= has )": r"\1--stub",
}
_STUBS = rf"stubs=\{{({_QUOTED}): \.\.\.\}} to answer it\.$"


def as_options(message: str, *, has_stubs: bool = False) -> str:
    """One error, stop or note, for a command that may have no `--stub`."""
    for phrase, worded in _AS_OPTIONS.items():
        message = re.sub(phrase, worded, message)
    if has_stubs:
        return re.sub(_STUBS, _stub_option, message)
    return re.sub(f", or {_STUBS}", ".", message)


def _stub_option(stubs: re.Match[str]) -> str:
    return f"--stub '{stubs[1][1:-1]}=package.module:function' to answer it."
