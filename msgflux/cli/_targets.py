"""Imports what a `package.module:attribute` on the command line names."""

import functools
import importlib
import inspect
import os
import sys
from collections.abc import Callable
from typing import Any

from msgflux.errors import ArgumentError
from msgflux.nn import Module

_NAME_A_BUILDER = "Name a function that takes no arguments and builds the pipeline."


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
