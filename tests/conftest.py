import gc
from pathlib import Path

import pytest

import msgflux as mf
from tests.support.llama import llama  # noqa: F401 (a fixture)
from tests.support.servers import LoopbackServer


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers(config):
    """Start no workers for a single file, or for `-s`, whose output they would hide."""
    files = {Path(argument.partition("::")[0]) for argument in config.args}
    one_file = len(files) == 1 and files.pop().is_file()
    return 0 if one_file or config.getoption("capture") == "no" else None


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param


@pytest.fixture(autouse=True)
def _seeded():
    mf.manual_seed(0)


@pytest.fixture
def thread_limit():
    yield mf.set_thread_limit
    mf.set_thread_limit(64)


@pytest.fixture
def no_collector():
    """Whatever a test sees freed was freed by reference counts alone."""
    gc.collect()
    gc.disable()
    yield
    gc.enable()


@pytest.fixture
def server():
    with LoopbackServer() as running:
        yield running
