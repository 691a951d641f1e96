"""Compiling ahead of time: declared signatures, `warmup`, and kernels that ship in a wheel."""

import importlib
import os
import pkgutil
import re
import shutil
import sys
import tomllib

import pytest
from numba import types

import fastreg
from fastreg.core.kernels.triangular import solve_rows
from fastreg.jit import signatures, workers
from fastreg.jit.decorators import ENTRY_POINTS
from fastreg.jit.numba_private import TESTED_VERSIONS
from fastreg.jit.processors import LEVELS, TARGET, Target, level_of
from fastreg.jit.signatures import F2, Signature, declared, takes
from fastreg.warmup import FAMILIES, chosen_signatures
from tests import declarations
from tests.helpers import ROOT, finish, run_python, start_python
from tests.jit.test_host import SMALL_KERNEL

STORAGES = ("float64", "float32", "sparse", "table")
on_x86 = pytest.mark.skipif(len(LEVELS) < 2 or not level_of(TARGET), reason="needs AVX2")


def test_every_kernel_is_declared_and_in_a_family():
    for module in pkgutil.walk_packages(fastreg.__path__, "fastreg."):
        importlib.import_module(module.name)
    ours = {each for each in ENTRY_POINTS if each.py_func.__module__.startswith("fastreg.")}
    assert ours - {each.dispatcher for each in declared()} == set()
    assert chosen_signatures([], STORAGES, True) == declared()


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_includes_the_models_that_it_imports(family):
    source = "".join(f.read_text("utf-8") for f in (ROOT / "fastreg/models" / family).rglob("*.py"))
    assert set(re.findall(r"from fastreg\.models\.(\w+)", source)) <= {family, *FAMILIES[family]}


def test_warmup_takes_only_what_is_named():
    def text(*choice):
        return "".join(each.label for each in chosen_signatures(*choice))

    few, more = text(["rolling"], ["float64"], False), text(["polynomial", "sgd"], STORAGES, True)
    for word in ("float32", "Table(", "Compressed(", "Terms(", ".sgd.", ") True"):
        assert (word in few, word in more) == (False, True)
    with pytest.raises(ValueError, match="family"):
        fastreg.warmup("lasso")


def test_the_line_for_an_undeclared_signature_declares_it(monkeypatch):
    odd = Signature(solve_rows, (F2, types.Array(types.float32, 2, "F", readonly=True)))
    line = 'takes(solve_rows, factor=F2, rows=array("float32", 2, "F", readonly=True))'
    assert declarations.undeclared_lines({odd}) == [f"fastreg/core/signatures.py: {line}"]
    names = [
        vars(sys.modules[name]) for name in ("fastreg.jit.signatures", "fastreg.data.signatures")
    ]
    for signature in declared():
        monkeypatch.setattr(signatures, "_DECLARED", found := {})
        home = vars(sys.modules[f"{declarations.home_of(signature)}.signatures"])
        line = declarations.line_for(signature).split(": ")[1]
        eval(line, {**names[0], **names[1], **home, signature.name: signature.dispatcher})
        assert list(found) == [signature]


def test_a_stale_declaration_says_what_has_changed():
    with pytest.raises(TypeError, match="solve_rows needs rows"):
        takes(solve_rows, factor=F2)
    with pytest.raises(TypeError, match="solve_rows has no columns"):
        takes(solve_rows, factor=F2, rows=F2, columns=F2)


def test_warmup_leaves_nothing_to_compile_or_load():
    code = """
        import fastreg, numpy as np
        from tests.declarations import reached
        fastreg.set_serial()
        fastreg.warmup("elastic_net", storages=["float64"], threaded=False)
        before, X = reached(), np.random.default_rng(0).standard_normal((60_000, 12))
        for rows in (X, X[:9], np.asfortranarray(X), X[::2]):
            for function in (fastreg.ols, fastreg.lasso, fastreg.lasso_path):
                function(rows, rows[:, 0]).predict(rows)
        print(reached() - before)
    """
    assert finish(start_python(code), timeout=900) == "set()"


def test_a_first_fit_imports_neither_the_compiler_nor_other_models():
    code = """
        import sys, fastreg
        fastreg.lasso([[1.0], [2.0], [4.0]], [1.0, 2.0, 3.0], 0.1)
        heavy = "scipy.linalg", "scipy.sparse", "numba.np.linalg", "fastreg.models.sgd"
        print([name for name in heavy if name in sys.modules])
    """
    fastreg.lasso([[1.0], [2.0], [4.0]], [1.0, 2.0, 3.0], 0.1)
    assert run_python(code) == "[]"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The package as a wheel leaves it, with one kernel precompiled, and nowhere to cache."""
    site = tmp_path_factory.mktemp("site")
    shutil.copytree(ROOT / "fastreg", site / "fastreg", ignore=shutil.ignore_patterns("fastreg-*"))
    build = "from fastreg.jit.workers import precompile; precompile(['solve_rows'])"
    run_python(build, NUMBA_CACHE_DIR=str(site / "fastreg/precompiled"))
    (site / "blocked").touch()
    return {"cwd": site, "NUMBA_CACHE_DIR": str(site / "blocked")}


def test_a_shipped_kernel_loads_without_a_word(installed):
    if not level_of(TARGET):
        pytest.skip("this processor has no instruction level")
    process = start_python(SMALL_KERNEL, **installed)
    assert process.communicate(timeout=120) == ("2.0 1\n", "")


@on_x86
def test_a_shipped_kernel_serves_other_models_but_no_lesser_processor(installed):
    other = Target("haswell", f"{LEVELS[0].features},+aes")
    lesser = Target("sandybridge", "+avx,-avx2")
    runs = [start_python(SMALL_KERNEL, **installed, **t.environment) for t in (other, lesser)]
    assert [finish(run) for run in runs] == ["2.0 1", "2.0 0"]


@pytest.mark.parametrize(
    "change",
    [
        "import numba; numba.__version__ += '.post1'",
        "import importlib.machinery as m; m.EXTENSION_SUFFIXES.insert(0, '.cpython-399.so')",
    ],
    ids=["numba", "python"],
)
def test_a_shipped_kernel_is_not_loaded_by_another(installed, change):
    assert run_python(f"{change}\n{SMALL_KERNEL}", **installed) == "2.0 0"


@on_x86
def test_a_level_needs_every_instruction_and_the_same_vectors():
    v3, v4 = LEVELS
    assert level_of(Target("any", f"{v3.features},-avx512f,+sha")) == v3
    assert level_of(Target("any", f"{v4.features},+sha")) == v4
    assert level_of(Target("knl", f"{v3.features},+avx512f,-avx512vl")) is None
    assert level_of(Target("any", v3.features.replace("+fma", "-fma"))) is None


def test_a_failed_worker_or_an_unknown_kernel_stops_the_build(monkeypatch):
    with pytest.raises(ValueError, match=r"no kernel is named solve_row$"):
        workers.precompile(["solve_row"])
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    with pytest.raises(RuntimeError, match="unset NUMBA_DISABLE_JIT"):
        workers.precompile(["solve_rows"])


TWO_KERNELS = f"{SMALL_KERNEL}\nsolve_rows(np.ones((1, 1), np.float32), rows)"


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_terminal_is_told_once_of_compiling_and_never_of_loading(tmp_path):
    code = f"""import os
screen, terminal = os.openpty()
os.dup2(terminal, 2)
{TWO_KERNELS}
os.write(2, b"end")
while not (seen := globals().get("seen", "") + os.read(screen, 999).decode()).endswith("end"):
    pass
print(seen.count("fastreg is compiling"), seen.count("only once"))
"""
    runs = [run_python(code, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2)]
    assert [run.splitlines()[1] for run in runs] == ["1 1", "0 0"]


def test_an_unwritable_cache_warns_once_and_a_pipe_gets_no_notice(tmp_path):
    (blocked := tmp_path / "file").touch()
    process = start_python(TWO_KERNELS, NUMBA_CACHE_DIR=str(blocked), PYTHONWARNINGS="always")
    answer, said = process.communicate(timeout=120)
    assert answer == "2.0 0\n"
    assert said.count(f"cannot store its compiled kernels in {blocked}") == 1
    assert "is compiling" not in said


def test_a_kernel_file_that_moves_unchanged_is_compiled_again(tmp_path):
    source = "from fastreg.jit.decorators import serial\n@serial\ndef one(x):\n    return x + 1\n"
    places = {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    places["PYTHONPATH"] = os.pathsep.join([str(tmp_path), str(ROOT)])
    for name in ("before", "after"):
        (tmp_path / f"{name}.py").write_text(source)
        assert run_python(f"import {name}; print({name}.one(1))", **places) == "2"
        (tmp_path / f"{name}.py").unlink()


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ("del numba.core.dispatcher._DispatcherBase._compile_for_args", "_compile_for_args"),
        ("numba.core.dispatcher.Dispatcher.compile = lambda self, sig: None", "_cache"),
        ("del numba.core.caching.NullCache", "NullCache"),
    ],
)
def test_a_numba_with_other_internals_is_refused(change, named):
    code = f"import numba\n{change}\ntry:\n import fastreg\nexcept ImportError as e:\n print(e)"
    assert re.match(f"fastreg cannot use Numba .*{named}.*pip install 'numba>=", run_python(code))


def test_the_tested_versions_of_numba_are_the_declared_ones():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    assert f"numba{TESTED_VERSIONS}" in project["dependencies"]
