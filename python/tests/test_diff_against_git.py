"""Random repositories, rules and edits. The same edits are made on the host, where git says what the diff must hold."""

import os
import random
import shlex

import pytest

from repositories import LAYOUTS, become_new_user, populate, repository, sh
from support import output

SEEDS = range(int(os.environ.get("DELTABOX_TEST_DIFF_SEEDS", 3 * len(LAYOUTS))))
DIRECTORIES = ["", "", "sub/", "sub/", "sub/deep/", "sub/build/", "build/", "a b/"]
NAMES = ["a.log", "keep.log", "1.py", "B.py", ".env", "é.txt", "#c", "x.bin", "run.bat", "end ", "[x]"]
RULES = [
    *["*.log", "!keep.log", "build/", "!build/", "/1.py", "sub/1.py", "deep/*", "**/deep/*.py", "sub/**/x.bin", ".env"],
    *[
        "[[:digit:]].py",
        "[![:lower:]].py",
        "??.txt",
        r"\#c",
        "#c",
        r"end\ ",
        "end ",
        r"\[x]",
        "!*.py",
        "a b/**",
        "*.b[a-i]?",
    ],
]
ATTRIBUTES = ["* text=auto", "*.bat eol=crlf", "*.txt text", "*.bin binary", "*.log -text", "*.py ident", "deep text"]


def lines_of(chance, choices, most):
    """As an editor may save them."""
    end = chance.choice(["\n", "\n", "\r\n"])
    return "".join(line + end for line in chance.sample(choices, chance.randrange(most)))


def rules(chance):
    return chance.choice(["", "", "\ufeff"]) + lines_of(chance, RULES, 5)


def contents(chance):
    end = chance.choice(["\n", "\n", "\r\n", "\0\n"])
    return "".join(f"{chance.getrandbits(40):010x}{end}" for _ in range(20)) + "$Id$"


def paths(chance, count):
    return [chance.choice(DIRECTORIES) + chance.choice(NAMES) for _ in range(count)]


def edits(chance, existing):
    """Each path is touched once, so that a rename has one reading."""
    fresh = [path for path in dict.fromkeys(paths(chance, 30)) if path not in existing]
    for path in fresh[:6]:
        yield f"write {shlex.quote(path)} {shlex.quote(contents(chance).encode('unicode_escape').decode())}"
    for path, target in zip(existing, fresh[6:], strict=False):
        template = chance.choice(
            [
                "echo more >>{0}",
                "sed -i 3d {0}",
                "sed -i 's/\\r$//' {0}",
                "rm {0}",
                "chmod +x {0}",
                "ln -sf elsewhere {0}",
                "write {1} ''; mv {0} {1}",
                "write {1} ''; mv {0} {1}; sed -i 9d {1}",
            ]
        )
        yield template.format(shlex.quote(f"./{path}"), shlex.quote(f"./{target}"))
    yield f"printf '\\n%s\\n' {shlex.quote(chance.choice([rule for rule in RULES if rule[0] != '!']))} >>.gitignore"


@pytest.mark.parametrize("seed", SEEDS)
def test_a_diff_holds_what_git_would(seed, new_box, tmp_path, monkeypatch):
    chance, layout = random.Random(seed), list(LAYOUTS)[seed % len(LAYOUTS)]
    prefix = chance.choice(["", "top/", "top/of it/"])
    home = become_new_user(tmp_path / "home", monkeypatch)
    populate(home, {".config/git/ignore": rules(chance), ".config/git/attributes": lines_of(chance, ATTRIBUTES, 2)})
    sh(home, f"git config --global core.autocrlf {chance.choice(['false', 'false', 'input', 'true'])}")

    existing = list(dict.fromkeys(paths(chance, 16)))
    files = {prefix + path: contents(chance) for path in existing}
    for directory in dict.fromkeys(["", prefix[:4], prefix, prefix + "sub/"]):
        files |= {
            directory + ".gitignore": rules(chance),
            directory + ".gitattributes": lines_of(chance, ATTRIBUTES, 3),
        }
    top = repository(tmp_path, files, layout)
    populate(top / sh(top, "git rev-parse --git-common-dir").strip(), {"info/exclude": rules(chance)})
    workspace = top / prefix

    script = 'write() { mkdir -p "$(dirname "./$1")"; /usr/bin/printf "$2" >"./$1"; }\n'
    script += "\n".join(edits(chance, existing))
    box = new_box(workspace)
    output(box, "set -e\n" + script)
    diff = box.checkpoint().diff() if seed % 2 else box.diff()

    apart = f"export GIT_INDEX_FILE={tmp_path}/index; git read-tree HEAD"
    sh(workspace, "git apply --check", diff.patch())
    patched = sh(workspace, f"{apart}; git apply --cached; git write-tree", diff.patch())
    assert patched == sh(workspace, f"{script}\ngit add -A .; git write-tree")

    def listed(options):
        return sh(workspace, f"git diff --cached --relative -z --name-status {options}").split("\0")[:-1]

    for found, kinds in [(diff.added, "A"), (diff.changed, "MT"), (diff.removed, "D")]:
        assert found == sorted(listed(f"--no-renames --diff-filter={kinds}")[1::2])
    renames = listed("--find-renames --diff-filter=R")
    assert diff.renamed == dict(zip(renames[1::3], renames[2::3], strict=True))
