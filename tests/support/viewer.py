"""The viewer in each of its homes, and tapes to look at in it."""

import contextvars
import json
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from urllib.parse import parse_qsl, urlsplit

import pytest

import msgflux as mf
from msgflux.agents import Agent, Message, Reply, ToolCall, Usage, image_part
from msgflux.cli import main
from msgflux.errors import ArgumentError
from msgflux.tape.internal import log_of
from msgflux.testing import ScriptedModel
from msgflux.views.internal import Viewer, viewer_script, viewer_style
from tests.support.servers import LoopbackServer

MARKUP = "</script><!--<script><img src=x>\"'&amp;$data\u2028"
in_every_home = pytest.mark.parametrize("home", ["file", "notebook", "lazy"])

POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src data:; connect-src 'self'"
)
PAGE = """<!doctype html><meta charset="utf-8"><link rel="icon" href="data:,">
<link rel="stylesheet" href="/style"><div id="a"></div><div id="b"></div>
<script src="/script"></script>"""
MOUNT = """
async function ask(question) {
  const answer = await (await fetch("/ask?" + new URLSearchParams(question))).json();
  if (answer.error) throw new Error(answer.error);
  return answer;
}
const data = DATA;
const first = mountViewer(a, data, { ask });
first.focus();
"""


class ViewerServer(LoopbackServer):
    """A page that mounts a lazy viewer, under a strict policy. Set `error` to refuse questions."""

    def __init__(self):
        super().__init__()
        self.handler, self.viewer, self.error = self._answer, None, None

    def _answer(self, exchange):
        url = urlsplit(exchange.path)
        if url.path == "/ask":
            exchange.reply(self._asked(dict(parse_qsl(url.query))))
            return
        kind, text = {
            "/": ("html", PAGE),
            "/style": ("css", viewer_style() + "body { margin: 0 } #a { height: 100vh }"),
            "/script": ("javascript", viewer_script() + MOUNT),
        }[url.path]
        text = text.replace("= DATA;", f"= {json.dumps(self.viewer.data())};")
        headers = {"Content-Type": f"text/{kind}; charset=utf-8", "Content-Security-Policy": POLICY}
        exchange.reply(text.encode(), headers=headers)

    def _asked(self, question):
        try:
            return {"error": self.error} if self.error else self.viewer.answer(question)
        except ArgumentError as error:
            return {"error": str(error)}


@pytest.fixture
def host():
    with ViewerServer() as running:
        yield running


@pytest.fixture
def tab(browser, host):
    """A page that must log no error, break no policy and ask for nothing but its own parts."""
    page, faults = browser.new_page(), []

    def check(request):
        if not (request.url.endswith("/tape.html") or request.url.startswith(f"{host.url}/")):
            faults.append(request.url)

    page.set_default_timeout(20_000)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("request", check)
    yield page
    page.close()
    assert not faults


@pytest.fixture
def home():
    return "file"


@pytest.fixture
def view(tab, host, home, tmp_path):
    """Shows a tape or a tape file, and gives the page or the frame that has the viewer."""

    def view(tape):
        if home == "notebook":
            tab.set_content(
                (tape if isinstance(tape, mf.Tape) else mf.Tape.load(tape))._repr_html_()
            )
            tab.frames[1].focus(".calls")
            return tab.frames[1]
        path = tape
        if isinstance(tape, mf.Tape):
            tape.save(path := tmp_path / "tape.jsonl")
        if home == "lazy":
            host.viewer = Viewer(log_of(mf.Tape.load(path)), lazy=True)
            tab.goto(host.url)
            return tab
        with pytest.raises(SystemExit, match=r"^0$"):
            main(["view", str(path), "-o", str(tmp_path / "tape.html")])
        tab.goto((tmp_path / "tape.html").as_uri())
        return tab

    return view


def names(page):
    return page.locator(".row .name bdi").all_text_contents()


def chosen(page):
    return page.text_content(".details h2")


def shown(page, selector=".details"):
    """The visible text, once all that was asked for has come."""
    page.wait_for_selector("[aria-busy]", state="detached")
    return page.inner_text(selector)


def search(page, query):
    """What the viewer says that it found."""
    page.fill(".search", query)
    page.wait_for_selector(".found:has-text('match')")
    return page.text_content(".found")


def in_thread(function, *args):
    """Playwright's event loop holds the test's thread, where a plain call may not wait."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(contextvars.copy_context().run, function, *args).result()


def failed_run():
    with mf.Tape(values=True) as tape, suppress(KeyError), mf.traced("request"):
        with mf.traced("load"), mf.traced("fetch", "needle") as call:
            mf.annotate(cache="miss")
            call.output = [1, 2]
        with mf.traced("charge"):
            raise KeyError("card")
    return tape


def returning(value):
    with mf.Tape(values=True) as tape, mf.traced("step") as call:
        call.output = value
    return tape


def conversation(turns):
    model, history = ScriptedModel(lambda messages: f"Answer {len(messages) // 2}."), []
    with mf.Tape(values=True) as tape:
        for turn in range(turns):
            history.append(Message(role="user", content=f"Question {turn}. " + "More. " * 150))
            history.append(model(history).message)
    return tape


def png(width, height):
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0))
    rows = b"".join(bytes([0, *((x + y) % 256 for x in range(width))]) for y in range(height))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


RULES = "\n".join(f"Rule {n}. Be kind, and check the order before a refund." for n in range(200))
PERSIAN = "می\u200cخواهم"  # noqa: RUF001 (with a zero-width non-joiner, which `repr` escapes)


def support_chat():
    """An agent with a long system prompt, which sees an image, thinks and calls a tool."""

    def find_order(number: str, folder: str) -> dict:
        """Look an order up."""
        return {"number": number, "note": "the customer's second", "cents": 4990}

    arguments = json.dumps({"number": "A-1057", "folder": "C:\\Users\\Zoë"})
    asks = Message(
        role="assistant",
        tool_calls=(ToolCall(id="call_1", name="find_order", arguments=arguments),),
        extra={"reasoning_content": "I should look the order up first."},
    )
    answer = Reply(
        message=Message(role="assistant", content="It is refunded.\nAnything else?"),
        usage=Usage(input_tokens=2431, output_tokens=57, cached_tokens=2048),
    )
    agent = Agent(ScriptedModel([asks, answer]), instructions=RULES, tools=[find_order])
    prompt = [f"{PERSIAN} پولم پس بگیرم.", image_part(png(120, 40))]
    context = mf.ExecutionContext(metadata={"tenant": "acme", "request_id": "r-8f31"})
    with context, mf.Tape(values=True) as tape:
        in_thread(agent, prompt)
    return tape
