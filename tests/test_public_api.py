"""Pins every public name and signature, so that none changes unnoticed.

After adding one, run `python -m tests.test_public_api` and read the diff of public_api.txt. A line
that goes or changes there may break someone's program, and then needs a step in CHANGELOG.md.
"""

import importlib
import inspect
import pkgutil
from pathlib import Path

import docstring_parser
import pytest

import msgflux
import msgflux.evals

PINNED = Path(__file__).with_name("public_api.txt")
MADE_BY_MSGFLUX = (
    *(msgflux.Call, msgflux.Entry, msgflux.RemovableHandle, msgflux.Stream),
    *(msgflux.evals.Case, msgflux.evals.Report),
)
PROTOCOLS = (
    "__call__",
    "__enter__",
    "__aenter__",
    "__iter__",
    "__aiter__",
    "__getitem__",
    "__rshift__",
)


# Users never import these. What they offer to users is exported again by one of the others.
INNER = (
    "basics",
    "bridge",
    "compiler",
    "models",
    "records",
    "replay",
    "runtime",
    "store",
    "ui",
    "values",
    "views",
)


def public_modules(package=msgflux):
    yield package
    for found in sorted(pkgutil.iter_modules(package.__path__), key=lambda found: found.name):
        if not found.name.startswith("_") and found.name not in (*INNER, "internal"):
            module = importlib.import_module(f"{package.__name__}.{found.name}")
            yield from public_modules(module) if found.ispkg else [module]


def signature(function):
    """Without annotations, whose text differs between versions of Python and of NumPy."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
    ]
    return str(inspect.Signature(parameters))


def is_ours(cls):
    return cls.__module__.startswith("msgflux")


def documented_attributes(cls):
    """A class does not show those that its instances are given."""
    parts = docstring_parser.parse(
        inspect.cleandoc(vars(cls).get("__doc__") or ""), docstring_parser.Style.GOOGLE
    )
    return [one.arg_name for one in parts.params if one.args[0] == "attribute"]


def describe_class(name, cls):
    exported = [base for base in cls.__mro__[1:] if base in EXPORTED or not is_ours(base)]
    inherited = {ancestor for base in exported for ancestor in base.__mro__}
    nearest = [b for b in exported if not any(b in other.__mro__[1:] for other in exported)]
    bases = ", ".join(b.__name__ for b in nearest if b.__name__ not in ("object", "Generic"))
    own = [base for base in cls.__mro__ if base not in inherited]
    constructed = cls not in MADE_BY_MSGFLUX and any(
        "__init__" in vars(base) or "_fields" in vars(base) for base in own
    )
    yield f"class {name}{signature(cls) if constructed else ''}{bases and f' < {bases}'}"
    members = {key: value for base in reversed(own) for key, value in vars(base).items()}
    if hasattr(cls, "model_fields"):
        members = {k: v for k, v in members.items() if not k.startswith("model_")}
        members |= dict.fromkeys(cls.model_fields)
    members |= dict.fromkeys(documented_attributes(cls))
    for key in sorted(members):
        if not key.startswith("_") or key in PROTOCOLS:
            member = getattr(cls, key, None)
            routine = inspect.isfunction(member) or inspect.ismethod(member)
            yield describe_function(f"{name}.{key}", member) if routine else f"{name}.{key}"


def describe_function(name, function):
    return f"{'async ' * inspect.iscoroutinefunction(function)}{name}{signature(function)}"


def exports():
    for module in public_modules():
        everything = sorted(name for name in vars(module) if not name.startswith("_"))
        for name in getattr(module, "__all__", everything):
            yield f"{module.__name__}.{name}", getattr(module, name)


EXPORTED = [value for _, value in exports() if isinstance(value, type)]


def describe_all():
    first_names = {}
    for name, value in exports():
        if inspect.ismodule(value):
            yield f"module {name}"
        elif first_names.setdefault(id(value), name) != name:
            yield f"{name} = {first_names[id(value)]}"
        elif isinstance(value, type):
            yield from describe_class(name, value)
        else:
            yield describe_function(name, value)


def test_the_api_is_the_pinned_one():
    assert list(describe_all()) == PINNED.read_text().splitlines()


@pytest.mark.parametrize("package", INNER)
def test_an_inner_package_exports_no_name_of_its_own(package):
    module = importlib.import_module(f"msgflux.{package}")
    public = {id(value) for _, value in exports()}
    assert [name for name in module.__all__ if id(getattr(module, name)) not in public] == []


@pytest.mark.parametrize(
    ("name", "value"), list(exports()), ids=lambda x: x if isinstance(x, str) else ""
)
def test_every_export_has_a_docstring(name, value):
    assert value.__doc__, name


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in describe_all()))
