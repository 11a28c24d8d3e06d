"""Debian's Chromium under Playwright, with open pages, goes through checkpoints, rollbacks, forks and archives."""

from pathlib import Path

import pytest

from conformance.requirements import system_program
from support import execute, value

EXAMPLE = Path(__file__).resolve().parents[3] / "examples" / "browser" / "cheapest_order.py"

# One count, in each place where a browser keeps something.
PAGE = """<!doctype html><input><canvas width=1 height=1></canvas><script>
let heap = 0, ticks = 0;
setInterval(() => ticks++, 5);
const done = request => new Promise(resolve => request.onsuccess = () => resolve(request.result));
const opening = indexedDB.open("counts");
opening.onupgradeneeded = () => opening.result.createObjectStore("all", {autoIncrement: true});
const opened = done(opening), rows = async mode => (await opened).transaction("all", mode).objectStore("all");
const worker = new Worker(URL.createObjectURL(new Blob(["let n = 0; onmessage = e => postMessage(n += e.data)"])));
const tell = step => new Promise(resolve => (worker.onmessage = e => resolve(e.data), worker.postMessage(step)));
const wasm = new Uint8Array(new WebAssembly.Memory({initial: 1}).buffer);
const picture = document.querySelector("canvas").getContext("2d"), input = document.querySelector("input");
async function step() {
    localStorage.count = sessionStorage.count = wasm[0] = ++heap;
    document.cookie = heap;
    picture.fillStyle = `rgb(${heap} 0 0)`, picture.fillRect(0, 0, 1, 1);
    await Promise.all([tell(1), done((await rows("readwrite")).add(0)), fetch("/?step", {cache: "no-store"})]);
}
async function counts() {
    for (const before = ticks; ticks == before;) await new Promise(requestAnimationFrame);
    const kept = [localStorage.count, sessionStorage.count, document.cookie, picture.getImageData(0, 0, 1, 1).data[0]];
    return [heap, wasm[0], input.value.length, await tell(0), await done((await rows()).count()), ...kept.map(Number)];
}
</script>"""

BROWSER = """
import http.server, threading
from playwright.sync_api import sync_playwright

requests = []

class Handler(http.server.SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    def log_message(self, *_):
        requests.append(self.path)

threading.Thread(target=http.server.ThreadingHTTPServer(("127.0.0.1", 8000), Handler).serve_forever).start()
chromium = sync_playwright().start().chromium
context = chromium.launch_persistent_context("/tmp/profile", executable_path="/usr/bin/chromium")

def new_page():
    page = context.new_page()
    page.goto("http://127.0.0.1:8000")
    return page

other, page = new_page(), new_page()

def step():
    page.press("input", "x")
    page.evaluate("step()")

def counts():
    return {*page.evaluate("counts()"), requests.count("/?step")}
"""


@pytest.fixture(autouse=True)
def chromium():
    system_program("chromium")
    pytest.importorskip("playwright")


def test_each_timeline_has_its_own_pages(box, other_store, tmp_path):
    box.files.write("index.html", PAGE)
    execute(box, BROWSER)
    picture = value(box, "step(); page.screenshot(caret='hide')")
    first = box.checkpoint()
    assert value(box, "step(); counts()") == {2}
    box.rollback(first)
    assert value(box, "counts(), page.screenshot(caret='hide')") == ({1}, picture)

    execute(box, "step(); step()")
    third = box.checkpoint()
    (fork,) = third.fork()
    with fork:
        assert value(fork, "step(); counts(), new_page().evaluate('localStorage.count')") == ({4}, "4")
    assert value(box, "counts(), other.evaluate('localStorage.count'), len(context.pages)") == ({3}, "3", 3)

    first.save(tmp_path / "browser.deltabox")
    (loaded,) = other_store.load(tmp_path / "browser.deltabox").fork()
    assert value(loaded, "step(); counts()") == {2}
    execute(loaded, "context.close()")


def test_the_example_finds_the_cheapest_order(run_host):
    printed = run_host(f"import runpy; runpy.run_path({str(EXAMPLE)!r})")
    assert printed == "('Ada pays 100', [('Ada', 'FREEPOST', 'post', 100)])\n('Ada', [])\n"
