"""The reference documents every public name."""

import importlib
import pkgutil
import re
from pathlib import Path
from types import ModuleType

import pytest

import msgflux

REFERENCE = Path(__file__).parents[1] / "docs" / "reference"
DIRECTIVE = re.compile(r"^::: +(\S+)", re.MULTILINE)
PACKAGES = ["msgflux"] + [
    module.name
    for module in pkgutil.walk_packages(msgflux.__path__, "msgflux.")
    # `cli` exports only the command's entry point, and the command has a page of its own.
    if "._" not in module.name and not module.name.endswith((".internal", ".cli"))
]


def exports(module):
    everything = [name for name in vars(module) if not name.startswith("_")]
    return {name: getattr(module, name) for name in getattr(module, "__all__", everything)}


def documented():
    """The objects that mkdocstrings renders. One that two packages export needs one entry."""
    found = []
    for page in REFERENCE.glob("*.md"):
        for target in DIRECTIVE.findall(page.read_text(encoding="utf-8")):
            value = pkgutil.resolve_name(target)
            found += exports(value).values() if isinstance(value, ModuleType) else [value]
    return found


@pytest.mark.parametrize("package", PACKAGES)
def test_every_public_name_is_in_the_reference(package):
    shown = documented()
    missing = [
        name
        for name, value in exports(importlib.import_module(package)).items()
        if not isinstance(value, ModuleType) and not any(value is one for one in shown)
    ]
    assert missing == []
