"""What holds for the package as a whole."""

import builtins
import importlib
import json
import pkgutil
import subprocess
import sys
import tempfile
from collections import Counter
from importlib.util import find_spec

import pytest

import msgflux as mf
from tests.support import require

IMPORT = """
import json, logging, os, random, signal, sys, threading, warnings
import numpy as np

def settings():
    loggers = [logging.root, logging.getLogger("msgflux")]
    legacy = np.random.get_state()
    return {
        "threads": threading.enumerate(),
        "logging": [(one.level, one.propagate, list(one.handlers)) for one in loggers],
        "logging factories": (logging.getLoggerClass(), logging.getLogRecordFactory()),
        "logging disabled": logging.root.manager.disable,
        "warnings": (list(warnings.filters), warnings.showwarning),
        "numpy errors": np.geterr(),
        "numpy printing": np.get_printoptions(),
        "numpy random": (legacy[1].tolist(), legacy[2:]),
        "random": random.getstate(),
        "environment": dict(os.environ),
        "signals": [signal.getsignal(one) for one in (signal.SIGINT, signal.SIGTERM)],
        "exception hooks": (sys.excepthook, sys.unraisablehook, threading.excepthook),
        "interpreter": (sys.getrecursionlimit(), sys.getswitchinterval(), list(sys.path)),
    }

before = settings()
import msgflux, msgflux.nn
changed = [name for name, value in settings().items() if value != before[name]]
print(json.dumps({"changed": changed, "modules": list(sys.modules)}))
"""

PUBLIC_MODULES = ["msgflux"] + [
    module.name
    for module in pkgutil.walk_packages(mf.__path__, "msgflux.")
    if "._" not in module.name
]
ERRORS = [value for value in vars(mf.errors).values() if isinstance(value, type)]


@pytest.fixture(scope="module")
def fresh_import():
    return json.loads(subprocess.check_output([sys.executable, "-W", "error", "-c", IMPORT]))


def test_importing_loads_neither_httpx_nor_pydantic(fresh_import):
    assert "msgflux.nn" in fresh_import["modules"]
    assert not {"httpx", "pydantic", "pydantic_core"} & set(fresh_import["modules"])


def test_importing_does_not_load_scipy(fresh_import):
    assert "scipy" not in fresh_import["modules"]


def test_importing_starts_no_thread_and_changes_no_setting(fresh_import):
    assert fresh_import["changed"] == []


@pytest.mark.parametrize("name", PUBLIC_MODULES)
def test_every_exported_name_exists(name):
    module = importlib.import_module(name)
    assert [one for one in getattr(module, "__all__", ()) if not hasattr(module, one)] == []


@pytest.mark.parametrize("error", [error for error in ERRORS if error is not mf.MsgfluxError])
def test_an_error_is_ours_and_also_a_specific_built_in(error):
    assert issubclass(error, mf.MsgfluxError)
    assert [
        base
        for base in error.__mro__
        if getattr(builtins, base.__name__, None) is base and base not in Exception.__mro__
    ]


CELL = """
import asyncio
import msgflux as mf

class Double(mf.nn.Module):
    async def aforward(self, x):
        await asyncio.sleep(0)
        return 2 * x

asyncio.get_running_loop()  # anywhere but in a notebook, this is why a plain call is refused
with mf.Tape() as tape:
    print(Double()(21), await Double().acall(4), [entry.status for entry in tape.entries])
"""


@pytest.mark.slow
def test_a_plain_call_of_an_async_module_works_in_a_notebook_cell(monkeypatch):
    require(find_spec("ipykernel"), "ipykernel, from the `slow` dependency group")
    monkeypatch.setenv("JUPYTER_PLATFORM_DIRS", "1")
    from jupyter_client.kernelspec import KernelSpecManager
    from jupyter_client.manager import KernelManager

    messages = []
    with tempfile.TemporaryDirectory() as directory:  # tmp_path can be too long for a socket
        monkeypatch.setenv("IPYTHONDIR", directory)
        kernel = KernelManager(
            transport="ipc",
            ip=f"{directory}/kernel",
            connection_file=f"{directory}/kernel.json",
            kernel_spec_manager=KernelSpecManager(kernel_dirs=[]),  # so, this interpreter
        )
        kernel.start_kernel()
        client = kernel.client()
        try:
            client.start_channels()
            client.wait_for_ready(timeout=60)
            reply = client.execute_interactive(CELL, timeout=30, output_hook=messages.append)
        finally:
            client.stop_channels()
            kernel.shutdown_kernel(now=True)

    assert reply["content"]["status"] == "ok", reply["content"]
    streams = [one["content"] for one in messages if one["msg_type"] == "stream"]
    assert "".join(stream["text"] for stream in streams) == "42 8 ['ok', 'ok']\n"


def test_no_two_classes_that_a_tape_may_hold_share_a_name():
    """A tape names our classes without their file."""
    classes = {
        value
        for module in pkgutil.walk_packages(mf.__path__, "msgflux.")
        if module.name != "msgflux.__main__"
        if "._provider_" not in module.name or find_spec("pydantic_ai")
        for value in vars(importlib.import_module(module.name)).values()
        if isinstance(value, type) and value.__module__ == module.name
    }
    stored = [one for one in classes if issubclass(one, Exception) or hasattr(one, "model_fields")]
    assert len(stored) > 40
    assert [
        name for name, count in Counter(one.__name__ for one in stored).items() if count > 1
    ] == []
