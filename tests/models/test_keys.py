"""Where the environment's key goes."""

import httpx
import pytest

from msgflux.agents import ChatModel, EmbeddingModel, ModelError
from tests.support.model_server import refuses

KEY = "sk-from-the-environment"
PROXY = "https://proxy.test/v1"

pytestmark = pytest.mark.parametrize("kind", [ChatModel, EmbeddingModel])


@pytest.mark.parametrize(
    ("environment", "base_url", "sent"),
    [
        ("", None, True),
        ("", "https://API.openai.com:443/v1", True),
        ("", "https://eu.api.openai.com/v1", True),
        ("", PROXY, False),
        ("", "https://api.openai.com.proxy.test/v1", False),
        ("", "http://eu.api.openai.com/v1", False),
        (PROXY, None, True),
        (PROXY, "https://proxy.test:443/other", True),
        (PROXY, "https://api.openai.com/v1", True),
        (PROXY, "https://proxy.test:8443/v1", False),
        (PROXY, "http://proxy.test/v1", False),
        ("http://[", PROXY, False),
    ],
)
def test_it_goes_only_to_openai_or_the_environments_origin(
    monkeypatch, kind, environment, base_url, sent
):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_BASE_URL", environment)
    seen = []
    mock = httpx.MockTransport(lambda request: seen.append(request) or httpx.Response(401))
    with kind("m", base_url=base_url, transport=mock) as model, pytest.raises(ModelError) as caught:
        model("Hi")
    assert seen[0].headers.get("Authorization") == (f"Bearer {KEY}" if sent else None)
    assert ("OPENAI_API_KEY was withheld" in str(caught.value)) is not sent


@pytest.mark.parametrize(
    ("options", "header", "fix"),
    [
        ({"api_key": None}, None, "withheld.*Pass this server's key as api_key="),
        ({"api_key": ""}, None, "No API key was sent. Pass api_key="),
        ({"api_key": "its-own"}, "Bearer its-own", "Check that api_key"),
    ],
)
def test_another_server_gets_only_the_key_given(provider, monkeypatch, kind, options, header, fix):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.delenv("OPENAI_BASE_URL")
    provider.script(refuses(401))
    with provider.model(kind, **options) as model, pytest.raises(ModelError, match=fix):
        model("Hi")
    assert provider.requests[0][2].get("Authorization") == header
