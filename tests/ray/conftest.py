import os
import warnings
from contextlib import suppress
from importlib.util import find_spec

import pytest

from tests.support import require
from tests.support.cluster import require_loopback


def _after_saving_coverage(ray, kill):
    """`ray.kill` runs no exit handler, so an actor would lose what it has measured."""

    def save(_):
        import coverage

        coverage.Coverage.current().save()

    def save_and_kill(actor):
        with suppress(ray.exceptions.RayError):
            ray.get(actor.__ray_call__.remote(save), timeout=10)
        kill(actor)

    return save_and_kill


@pytest.fixture(scope="session")
def cluster():
    require_loopback()
    require(find_spec("ray"), "ray, from the `ray` dependency group")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Ray's own, about its future and its unclosed files
        import ray

        ray.init(address="local", num_cpus=4, include_dashboard=False, object_store_memory=2**28)
    with pytest.MonkeyPatch.context() as patch:
        if "COVERAGE_PROCESS_CONFIG" in os.environ:
            patch.setattr(ray, "kill", _after_saving_coverage(ray, ray.kill))
        yield ray
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        ray.shutdown()


@pytest.fixture(scope="session")
def _shared(cluster):
    from msgflux.ray import Remote

    with Remote(str, replicas=2) as remote:
        yield remote


@pytest.fixture
def remote(_shared):
    """Puts a module on two replicas that are already up, since an actor takes a second to start."""
    from msgflux.nn.internal import as_module

    def wrap(step):
        _shared.step = as_module(step)
        return _shared

    return wrap
