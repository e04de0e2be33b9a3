from tests.support.model_server import provider  # noqa: F401 (a fixture)
