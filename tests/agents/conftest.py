import pytest

from tests.support.model_server import ModelServer


@pytest.fixture
def provider(monkeypatch):
    """A scripted model server, with none of the developer's own settings in the way."""
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    with ModelServer() as running:
        monkeypatch.setenv("OPENAI_BASE_URL", running.base_url)
        yield running
