import warnings
from importlib.util import find_spec

import pytest

from tests.support import require
from tests.support.cluster import require_loopback


@pytest.fixture(scope="session")
def cluster():
    require_loopback()
    require(find_spec("ray"), "ray, from the `ray` dependency group")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Ray's own, about its future and its unclosed files
        import ray

        ray.init(address="local", num_cpus=4, include_dashboard=False, object_store_memory=2**28)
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
    from msgflux.nn.flow._lambda import as_module

    def wrap(step):
        _shared.step = as_module(step)
        return _shared

    return wrap
