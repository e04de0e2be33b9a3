"""The refund desk. Its tutorial also kills it and starts it again."""

import json

import httpx
import pytest

from msgflux.testing import ScriptedModel
from refunds import create_app, script
from tests.support.web import serving

ANN, BOB, MANAGER = ({"X-User": name} for name in ("ann", "bob", "manager"))


@pytest.fixture
def client(tmp_path):
    app = create_app(ScriptedModel(script), tmp_path)
    with serving(app) as url, httpx.Client(base_url=url, trust_env=False, timeout=20) as running:
        yield running


def ask(client, number, text, user=ANN):
    """The data of each event."""
    lines = client.post(f"/tickets/{number}", json={"text": text}, headers=user).text.splitlines()
    return [line.removeprefix("data: ") for line in lines if line.startswith("data: ")]


def test_a_small_refund_is_streamed_and_paid_once(client):
    *deltas, last = ask(client, 1, "Refund 20 euros.")
    assert len(deltas) == 3
    assert json.loads(last) == {"id": "ann:1", "status": "ok", "result": "Refunded 20 euros."}
    assert ask(client, 1, "Refund 20 euros.") == [last]
    assert [client.get("/refunds", headers=user).json() for user in (ANN, BOB)] == [[20], []]
    assert client.get("/tickets/1", headers=BOB).status_code == 404


@pytest.mark.parametrize("approved", [True, False])
def test_a_large_one_waits_for_a_manager_and_no_message_is_lost_meanwhile(client, approved):
    ask(client, 1, "Refund 250 euros.")
    assert "number 1." in ask(client, 2, "Hello?")[-1]
    [asked] = client.get("/approvals", headers=MANAGER).json()
    decision = {**asked, "approved": approved}
    assert client.post("/approvals", json=decision, headers=ANN).status_code == 403
    assert client.post("/approvals", json=decision, headers=MANAGER).json()["status"] == "ok"
    other = client.post("/approvals", json={**asked, "approved": not approved}, headers=MANAGER)
    assert other.status_code == 409
    paid = [client.get("/refunds", headers=user).json() for user in (ANN, MANAGER)]
    assert paid == [[250] * approved, []]
    assert "number 3." in ask(client, 3, "Thanks.")[-1]
