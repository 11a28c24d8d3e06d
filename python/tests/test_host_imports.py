"""A sandbox imports what the calling Python has installed, however that was done, and no other source."""

import json
import subprocess
import sys
import zipfile

import pytest

from environments import uv, write

LIBRARY = "lib/python{}.{}/site-packages".format(*sys.version_info)


def values(*names, workspace=None):
    """A program that prints each module's V in a sandbox, after it has imported them all itself."""
    return f"""
        import {", ".join(names)}
        box = deltabox.Sandbox({workspace and str(workspace)!r})
        print(*(ask(box, f"import {{name}}; {{name}}.V") for name in {names}))
    """


def wheel(directory, name):
    info = f"{name}-1.dist-info"
    files = {
        f"{name}/__init__.py": f"V = {name!r}",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    with zipfile.ZipFile(path := directory / f"{name}-1-py3-none-any.whl", "w") as archive:
        for inner, text in {**files, f"{info}/RECORD": "".join(f"{one},,\n" for one in files)}.items():
            archive.writestr(inner, text)
    return path


def test_pth_files_private_modes_and_pythonpath(start_in, environment, tmp_path):
    files = {"extra/by_pth.py": "V = 1", "near/relative.py": "V = 2", "target/a-1.dist-info/RECORD": ""}
    write(tmp_path, {**files, "target/by_target.py": "V = 3", "scripts/script.py": "V = 0", "extra/.env": "x"})
    lines = f"# a comment\r\n{tmp_path}/extra\r\n../../../../near\n{wheel(tmp_path, 'zipped')}\n"
    write(environment.packages, {"more.pth": lines, "private/__init__.py": "V = 4"})
    (environment.packages / "private/__init__.py").chmod(0o600)
    for directory in (environment.packages / "private", environment.prefix):
        directory.chmod(0o700)
    source = values("by_pth", "relative", "by_target", "private", "zipped", "script")
    source += f"    print(box.files.exists('{tmp_path}/extra/.env'))"
    host = start_in(environment.python, source, path=[tmp_path / "target", tmp_path / "scripts"])
    assert host.finish() == "1 2 3 4 'zipped' ModuleNotFoundError\nFalse\n"


def test_a_directory_that_the_program_has_added_keeps_its_place(start_in, environment, tmp_path):
    write(environment.packages, {"both.py": "V = 'own'"})
    added = write(tmp_path / "site-packages", {"both.py": "V = 'added'", "only.py": "V = 'added'"})
    source = f"\n        sys.path.append({str(added)!r})" + values("both", "only")
    assert start_in(environment.python, source).finish() == "'own' 'added'\n"


@pytest.mark.parametrize("mode", ["symlink", "hardlink"])
def test_uv_run_with(start_in, environment, tmp_path, mode):
    cache, where = tmp_path / "cache", ["--python", environment.python, "--link-mode", mode]
    subprocess.run(uv("pip", "install", *where, wheel(tmp_path, "below"), cache=cache), check=True)
    before = uv("run", "--no-project", *where, "--with", wheel(tmp_path, "above"), cache=cache)
    assert start_in("python", values("below", "above"), before=before).finish() == "'below' 'above'\n"


def test_a_store_like_nix_s(start_in, environment, tmp_path):
    store = tmp_path / "nix/store"
    library, package, linked, joined = (store / f"{letter * 32}-thing-1" for letter in "abcd")
    write(package / LIBRARY, {"native.py": "import ctypes; V = ctypes.CDLL(__file__[:-2] + 'c.so').v()"})
    write(linked / LIBRARY, {"linked/__init__.py": "V = 8"})
    for directory in (joined / LIBRARY, library):
        directory.mkdir(parents=True)
    (joined / LIBRARY / "linked").symlink_to(linked / LIBRARY / "linked")
    for code, arguments in [
        ("int w(){return 7;}", ["-o", library / "libw.so"]),
        (
            "int w(); int v(){return w();}",
            ["-o", package / LIBRARY / "native.c.so", f"-L{library}", "-lw", f"-Wl,-rpath,{library}"],
        ),
    ]:
        subprocess.run(["gcc", "-shared", "-fPIC", "-xc", "-", *arguments], input=code.encode(), check=True)
    subprocess.run(["chmod", "-R", "a-w", *store.iterdir()], check=True)
    source = (
        values("native", "linked")
        + f"""
        start = box.checkpoint()
        os.system("chmod -R u+w {store}; rm -r {linked} {joined}")
        print(start.fork()[0].run("python -c 'import linked; print(linked.V)'").stdout.strip())
    """
    )
    assert start_in(environment.python, source, path=[package / LIBRARY, joined / LIBRARY]).finish() == "7 8\n8\n"


FINDER = """
import importlib.util, sys
MAPPING = {{'{name}': '{source}/{name}'}}
class Finder:
    def find_spec(name, path=None, target=None):
        if name in MAPPING:
            return importlib.util.spec_from_file_location(name, MAPPING[name] + "/__init__.py")
sys.meta_path.append(Finder)
"""


def install_editable(packages, source, name, how):
    write(source, {f"{name}/__init__.py": "V = 'host'"})
    origin = json.dumps({"url": source.as_uri(), "dir_info": {"editable": True}})
    write(packages, {f"{name}-1.dist-info/direct_url.json": origin, f"{name}-1.dist-info/RECORD": f"{name},,\n"})
    if how == "path":
        write(packages, {f"_{name}.pth": str(source)})
    elif how == "finder":
        finder = f"__editable___{name}_finder"
        write(packages, {f"{finder}.py": FINDER.format(name=name, source=source), f"{name}.pth": f"import {finder}"})
    else:
        write(source, {"pyproject.toml": ""})
        (packages / name).symlink_to(source / name)


def test_an_editable_install_means_the_workspace_s_copy_and_other_sources_stay_hidden(start_in, environment, tmp_path):
    workspace, kinds = tmp_path / "project", ("path", "finder", "link")
    workspace.mkdir()
    prefix = environment.prefix.rename(workspace / ".venv")
    for how in kinds:
        install_editable(prefix / LIBRARY, workspace / how, f"in_{how}", how)
        install_editable(prefix / LIBRARY, tmp_path / f"project-{how}", f"out_{how}", how)
    source = (
        values(*(f"{where}_{how}" for where in ("in", "out") for how in kinds), workspace=workspace)
        + f"""
        box.run("sed -i s/host/edited/ */in_*/__init__.py")
        program = "import in_path as a, in_finder as b, in_link as c; print(a.V, b.V, c.V)"
        print(box.run("python -", cwd="/", stdin=program).stdout)
        print(any(box.files.exists(f"{tmp_path}/project-{{how}}") for how in {kinds}))
        print(ask(deltabox.Sandbox(), "import in_path"))
    """
    )
    printed = start_in(prefix / "bin/python", source).finish().split()
    assert printed[:3] + printed[6:] == ["'host'"] * 3 + ["edited"] * 3 + ["False", "ModuleNotFoundError"]
    assert set(printed[3:6]) <= {"ModuleNotFoundError", "FileNotFoundError"}
