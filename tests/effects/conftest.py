from tests.support.effects import record  # noqa: F401 (a fixture)
