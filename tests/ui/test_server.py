"""`msgflux ui`, as a program that listens: whom it answers, and with what."""

import os
import re
import shutil
import socket
import subprocess
import sys
import time

import httpx
import pytest

from msgflux.cli import main
from msgflux.evals import evaluate
from tests.support.ui_server import check_installed, client, ui
from tests.ui.conftest import Desk, is_expected


@pytest.fixture
def pages(store, folder):
    with ui(folder) as address, client(address) as session:
        yield session


def origin_of(pages):
    return f"http://127.0.0.1:{pages.base_url.port}"


def test_it_answers_only_its_own_user_and_pages(pages, store):
    origin, token = origin_of(pages), pages.base_url.path.strip("/")
    assert re.fullmatch(r"[\w-]{32}", token)
    for path in ("/", "/api/requests", "/main.js", f"/{token[:-1]}/", f"/{token}x/", "/%C3%A9/"):
        assert pages.get(origin + path).status_code == 403
    assert pages.get(f"{origin}/{token}", follow_redirects=True).status_code == 200
    feedback = {"id": next(store.find()).id, "rating": 1}
    for headers in (
        {"Host": "shop.example"},
        {"Host": "127.0.0.1.shop.example"},
        {"Origin": "http://shop.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ):
        assert pages.get("api/requests", headers=headers).status_code == 403
        assert pages.post("api/feedback", headers=headers, json=feedback).status_code == 403
    assert [*store.find(has_feedback=True)] == []
    tunnel = {"Host": "localhost:9000", "Origin": "http://localhost:9000"}
    response = pages.post("api/feedback", headers=tunnel, json=feedback)
    assert (response.status_code, next(store.find()).feedback) == (200, {"rating": 1})
    assert response.headers["content-security-policy"].startswith("default-src 'none'")
    assert response.headers["cache-control"] == "no-store"


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_it_listens_on_loopback_alone(pages):
    with open("/proc/net/tcp") as table:
        rows = [line.split() for line in table]
    port = f":{pages.base_url.port:04X}"
    assert [row[1] for row in rows if row[1].endswith(port) and row[3] == "0A"] == [
        f"0100007F{port}"
    ]


def test_it_serves_nothing_outside_its_folder(pages, folder, tmp_path):
    outside = tmp_path / "outside.jsonl.gz"
    shutil.move(max(folder.glob("2*")), outside)
    (folder / "link.jsonl.gz").symlink_to(outside)
    assert pages.get("api/requests").json()["rows"][0]["label"] == "r5"
    assert pages.get("api/overview").json()["tapes"] == 5
    for name in (
        "link.jsonl.gz",
        "../outside.jsonl.gz",
        str(outside),
        ".index.sqlite",
        "a\0.jsonl",
        "",
    ):
        for route, field in (("tape", "file"), ("ask", "file"), ("compare", "a")):
            assert pages.get(f"api/{route}", params={field: name}).status_code == 404
    for path in ("..%2F_server.py", "%2E%2E/%2E%2E/errors.py", ".index.sqlite"):
        assert not re.search("import |SQLite", pages.get(path).text)


def test_bad_requests_get_a_reason(pages, store):
    for query in (
        "status=bad",
        "since=then",
        "where=plan",
        "feedback=x",
        "before=-1",
        f"before={'9' * 30}",
    ):
        response = pages.get(f"api/requests?{query}")
        assert (response.status_code, bool(response.json()["message"])) == (400, True)
    assert pages.get(f"api/requests?before={'9' * 19}").status_code == 200
    for body in (b"{", b"[]", b'{"id": "a", "rating": 5}', b'"' + b"x" * 2**21 + b'"'):
        assert pages.post("api/feedback", content=body).status_code == 400
    assert pages.get("api/feedback").status_code == pages.post("api/requests").status_code == 404


COUNTER = """
import os, sys

def note(event, args):
    if event == "os.listdir" and args[0] == os.fsencode(os.environ["TAPES"]):
        with open(os.environ["LISTINGS"], "a") as file:
            file.write("x")

sys.addaudithook(note)
"""


def test_opening_a_tape_lists_a_busy_folder_once(store, serve, folder, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(COUNTER)
    listings = tmp_path / "listings"
    env = {"PYTHONPATH": str(tmp_path), "TAPES": str(folder), "LISTINGS": str(listings)}
    with ui(folder, env=os.environ | env) as address, client(address) as pages:
        opened, older, *_ = (row["file"] for row in pages.get("api/requests").json()["rows"])
        serve({"r7": "Hello"})
        os.utime(folder, (time.time() + 3600,) * 2)  # so that it never seems to have settled
        listings.write_text("")
        page = pages.get("api/tape", params={"file": opened}).json()
    assert (page["older"], page["newer"]) == (older, max(folder.glob("2*")).name)
    assert listings.read_text() == "x"


def test_a_report_that_is_saved_again_is_read_again(report, store):
    with ui(report) as address, client(address) as pages:
        assert pages.get("api/report").json()["counts"]["worse"] == 2
        evaluate(Desk(), store.find(), is_expected).save(report)
        assert pages.get("api/report").json()["verdict"] == "same"
        assert pages.get("api/case?number=5").json()["differences"] == []


def test_every_script_that_a_page_names_is_served(store, folder, capsys):
    check_installed(max(folder.glob("2*")))
    assert capsys.readouterr().out == "served 16 files and a tape\n"


@pytest.mark.skipif(os.name != "posix", reason="the browser is a shell script")
def test_the_browser_gets_an_address_that_works_once(store, folder, tmp_path):
    browser, opened = tmp_path / "browser", tmp_path / "opened"
    browser.write_text(f'#!/bin/sh\necho "$1" >{opened}.new && mv {opened}.new {opened}\n')
    browser.chmod(0o700)
    with ui(folder, "--port", "0", env=os.environ | {"BROWSER": str(browser)}) as address:
        deadline = time.monotonic() + 20
        while not opened.exists() and time.monotonic() < deadline:
            time.sleep(0.02)
        invitation = opened.read_text().strip()
        first, second = (
            httpx.get(invitation, trust_env=False, follow_redirects=True) for _ in "ab"
        )
    assert (invitation != address, first.url, second.status_code) == (True, address, 403)


def test_what_cannot_be_served_is_one_line(store, folder, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for arguments, message in (
            ([f"{folder}s"], "is not a folder"),
            ([str(max(folder.glob("2*")))], "msgflux view"),
            ([str(folder), "--port", str(taken.getsockname()[1])], "Give another with --port"),
        ):
            with pytest.raises(SystemExit, match=r"^2$"):
                main(["ui", *arguments, "--no-browser"])
            assert message in capsys.readouterr().err


def test_without_its_extra_it_says_what_to_install(tmp_path):
    code = (
        "import sys; sys.modules['uvicorn'] = None; from msgflux.cli import main; main(['ui', '.'])"
    )
    done = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, cwd=tmp_path
    )
    assert (done.returncode, "pip install starlette uvicorn" in done.stderr) == (2, True)
