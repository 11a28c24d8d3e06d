"""What a notebook is given to show. integrations/test_jupyter.py has a real kernel."""

import base64
import html.parser
import itertools
import os
import random
import re
from xml.etree import ElementTree

import pytest

import deltabox
from deltabox import search
from deltabox._display.outline import Entry, outline
from support import execute, output

SVG = "{http://www.w3.org/2000/svg}"
MARKUP = "<script>alert('&')</script>\""


class Page(html.parser.HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(source.encode().decode())

    def handle_starttag(self, tag, attributes):
        assert tag != "script"
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def all(self, wanted):
        return [attributes for tag, attributes in self.tags if tag == wanted]


def page(shown):
    return Page(shown._repr_mimebundle_()["text/html"])


def rows(shown):
    """The texts in each row of a tree's picture, which must be well-formed."""
    picture = ElementTree.fromstring(shown._repr_mimebundle_()["image/svg+xml"])
    return [[text.text for text in row.iter(SVG + "text")] for row in picture.iter(SVG + "g")]


def test_a_search_draws_scores_sizes_and_failures(box):
    def evaluate(fork, node):
        return float(node.outcome.stdout)

    with pytest.warns(RuntimeWarning):
        result = search.best_of_n(
            box, lambda *_: ["echo 0.75", "echo -2", "echo x"], evaluate, n=3, parallel=1, retries=0
        )
    start, low, failed, best = rows(result)
    assert (low, failed[:2]) == (["echo -2", "-2", "released"], ["echo x", "ValueError"])
    assert (start[0], best[:2]) == ("start", ["echo 0.75", "0.75"])
    assert re.fullmatch(r"[\d.]+ [KM]iB", best[2])
    result.release()
    assert rows(result)[-1] == ["echo 0.75", "0.75", "released"]


def test_sizes_follow_the_memory_and_the_disk(own_store):
    with deltabox.Sandbox(store=own_store) as box:
        execute(box, "import os")
        box.checkpoint("small")
        execute(box, "heap = os.urandom(32 << 20)")
        large = box.checkpoint("large")
    own_store.settle()
    small_size, large_size = (float(row[-1].removesuffix(" MiB")) for row in rows(own_store))
    assert small_size < 10 < large_size < 64
    large.persist()
    large.evict()
    name, remark, size = rows(own_store)[1]
    assert name == "large" and remark.endswith("persisted") and 32 <= float(size.removesuffix(" MiB on disk")) < 64
    assert not large.warm


def test_a_checkpoint_draws_its_family_and_a_store_draws_all(own_store):
    assert own_store._repr_mimebundle_() == {}
    with deltabox.Sandbox(store=own_store) as box, deltabox.Sandbox(store=own_store) as other:
        root, left = box.checkpoint("root"), box.checkpoint("left")
        box.rollback(root)
        box.checkpoint("right")
        unnamed = other.checkpoint()
    assert [row[0] for row in rows(left)] == ["root", "right", "left"]
    assert [row[0] for row in rows(own_store)] == ["root", "left", "right", unnamed.id]
    left.release()
    assert left._repr_mimebundle_() == {}
    own_store.close()
    assert own_store._repr_mimebundle_() == root._repr_mimebundle_() == {}


def test_names_stay_text(box):
    box.checkpoint(MARKUP)
    box.checkpoint("\x1b[0m\udcff\uffff two\nlines")
    last = box.checkpoint("長" * 500)
    assert [row[0] for row in rows(last)] == [MARKUP, r"\x1b[0m\xff\uffff two lines", "長" * 27 + "…"]
    assert MARKUP in page(last).text


def test_in_a_page_a_tree_takes_the_page_s_colours(box):
    shown = page(box.checkpoint())
    assert shown.all("svg")[0]["fill"] == "currentColor" and "color" not in shown.all("svg")[0]
    assert not any("fill" in text for text in shown.all("text"))


def test_a_long_history_is_folded_and_can_be_unfolded(new_box):
    box = new_box()
    last = [box.checkpoint(f"step {number}") for number in range(60)][-1]
    assert [row[0] for row in rows(last)] == ["step 0", "30 more", *(f"step {number}" for number in range(31, 60))]
    assert "Show all 60 nodes" in page(last).text and "step 15" in page(last).text


@pytest.mark.parametrize("reach", [1, 3, 3000])
@pytest.mark.parametrize("most", [30, 3000])
def test_large_trees_of_any_shape_stay_narrow_and_true(reach, most):
    chance, entries = random.Random(reach), [Entry(None, "", None)]
    for _ in range(2999):
        entries.append(Entry(chance.choice(entries[-reach:]), "", None, rank=chance.random()))
    laid_out = outline(entries, most)
    row_of = {entry: row for row in laid_out for entry in row.entries}
    assert sum(len(row.entries) for row in laid_out) == len(row_of) == 3000
    assert len(laid_out) <= 3 * most and max(row.lane for row in laid_out) <= 16
    assert all(row_of[entry.parent] in (row_of[entry], row_of[entry].parent) for entry in entries[1:])
    for row in laid_out[1:]:  # its edge passes through no other node
        assert all(between.lane > row.parent.lane for between in laid_out[row.parent.index + 1 : row.index])


def test_a_diff_is_coloured_and_escaped(box):
    assert Page(box.diff()._repr_html_()).text == "No changes"
    box.files.write("README", f"++ {MARKUP}\r\n")
    box.files.write(os.fsdecode(b"<b>\xff"), b"\0\1")
    output(box, "chmod +x src/answer.py")
    source = box.diff()._repr_html_()
    colours = {text[0]: colour for colour, text in re.findall(r'display:block;background:(#\w+)">([^<]+)', source)}
    assert colours == {"-": "#e5534b30", "+": "#2da44e30"}
    for part in (
        f"+++ {MARKUP}\\r",
        "README +1 -1",
        "<b>\\xff (added)",
        "Binary, from 0 to 2 bytes",
        "new mode 100755",
    ):
        assert part in Page(source).text


def test_a_large_diff_is_cut_and_says_so(box):
    output(box, "seq 5000 > a; seq 500000 > b; touch $(seq -f c%g 100)")
    source = box.diff()._repr_html_()
    assert len(source) < 200_000
    assert all(part in source for part in ("3001 more lines", "Too large to show", "2 more files"))


def test_code_shows_its_text_its_images_and_its_error(box):
    source = f"""
class Plot:
    def _repr_png_(self): return b"picture"
print({MARKUP!r}, "\\x1b[1mbold\\x1b[0m")
display(Plot())
1 / 0"""
    execution = box.run_code(source)
    shown, encoded = page(execution), base64.b64encode(b"picture").decode()
    assert f"{MARKUP} bold" in shown.text and "ZeroDivisionError" in shown.text
    assert [image["src"] for image in shown.all("img")] == ["data:image/png;base64," + encoded]
    assert (
        execution._repr_mimebundle_()["image/png"] == execution.results[0]._repr_mimebundle_()["image/png"] == encoded
    )
    assert page(box.run_code("6 * 7")).text.strip() == "42"


@pytest.mark.parametrize("kind", ["html", "svg", "markdown", "javascript", "latex"])
def test_markup_from_a_sandbox_never_joins_the_page(box, kind):
    execution = execute(box, f"class Rich:\n    def _repr_{kind}_(self): return {MARKUP!r}\nRich()")
    assert list(execution._repr_mimebundle_()) == ["text/html"]
    frames = [(frame["sandbox"], frame["srcdoc"].endswith(MARKUP)) for frame in page(execution).all("iframe")]
    assert frames == [("", True)] * (kind == "html")


def test_a_command_shows_its_output_and_how_it_ended(box):
    result = box.run("seq 100000; printf 'half\\rwhole\\r\\n' >&2; exit 3")
    lines = Page(result._repr_html_()).text.split("\n")
    assert list(itertools.islice(filter(None, lines), 2)) == ["1", "2"] and len(lines) < 10_000
    assert lines[-4:] == ["100000", "", "whole", "Exit code 3"]
