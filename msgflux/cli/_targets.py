"""Imports what a `package.module:attribute` on the command line names, and words errors for it."""

import functools
import importlib
import inspect
import os
import re
import sys
from collections.abc import Callable
from typing import Any

from msgflux.errors import ArgumentError
from msgflux.nn import Module

_NAME_A_BUILDER = "Name a function that takes no arguments and builds the pipeline."
_AS_OPTIONS = {
    r"allow_redacted=True": "--allow-redacted",
    r"has_feedback=(['\"].*?['\"])": r"--with-feedback \1",
    r"\bentry=": "--nth or --entry",
    r"live=\[(['\"].*?['\"])\]": r"--live \1",
    r"\b(live|baseline)=(?=[ .,])": r"--\1",
    r"\bstubs=(?= )": "--stub",
    r"types=\[(\w+)\]": r"--type package.module:\1",
    r"give TapeStore the recorder's redact=": "give --redact the recorder's Redactor",
}
_STUBS = r"stubs=\{(['\"])(.*?)\1: \.\.\.\}"


def as_options(message: str, *, has_stubs: bool = False) -> str:
    """Errors name Python's keywords. Here they must name the command's options."""
    if has_stubs:
        message = re.sub(_STUBS, r"--stub '\2=package.module:function'", message)
    message = re.sub(rf", or {_STUBS} to answer it", "", message)
    for keyword, option in _AS_OPTIONS.items():
        message = re.sub(keyword, option, message)
    return message


def import_target(target: str) -> Any:
    name, _, attribute = target.partition(":")
    if not all(part.isidentifier() for part in (*name.split("."), *attribute.split("."))):
        raise ArgumentError(f"{target!r} is not package.module:attribute, such as app:pipeline.")
    if name.endswith(".py") and os.path.isfile(name):
        raise ArgumentError(f"Leave out the .py: {name.removesuffix('.py')}:{attribute}.")
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        return functools.reduce(getattr, attribute.split("."), importlib.import_module(name))
    except (Exception, SystemExit) as error:
        raise ArgumentError(f"Cannot import {target}: {type(error).__name__}: {error}") from None


def build_module(target: str) -> Module:
    """The module that `target` names, or that it returns when called with no arguments."""
    found = import_target(target)
    if callable(found) and not isinstance(found, Module):
        try:
            found = found()
        except (Exception, SystemExit) as error:
            problem = f"Calling {target} with no arguments raised {type(error).__name__}: {error}"
            fix = f". {_NAME_A_BUILDER}" if _needs_arguments(found) else ""
            raise ArgumentError(problem + fix) from None
    if not isinstance(found, Module):
        kind = type(found).__name__
        raise ArgumentError(f"{target} gives {kind}, not an nn.Module. {_NAME_A_BUILDER}")
    return found


def _needs_arguments(function: Callable[..., object]) -> bool:
    try:
        inspect.signature(function).bind()
    except (TypeError, ValueError):
        return True
    return False
