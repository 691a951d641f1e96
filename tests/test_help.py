"""Every public name has help that stands alone, and an example that runs."""

import dataclasses
import doctest
import inspect

import matplotlib.pyplot as plt
import pytest
from numpydoc.docscrape import NumpyDocString

import fastreg


def own_methods(cls):
    """The public methods that fastreg's own code defines."""
    for name, member in inspect.getmembers(cls, inspect.isroutine):
        is_ours = (getattr(member, "__module__", None) or "").startswith("fastreg")
        if (
            is_ours and name[0] != "_" and name != "get_metadata_routing"
        ):  # scikit-learn's plumbing.
            yield f"{cls.__name__}.{name}", member


TOP = {name: getattr(fastreg, name) for name in fastreg.__all__ if name != "ConvergenceWarning"}
CLASSES = {name: value for name, value in TOP.items() if inspect.isclass(value)}
METHODS = dict(method for cls in CLASSES.values() for method in own_methods(cls))
PLOTS = {
    f"plot.{name}": function
    for name, function in inspect.getmembers(fastreg.plot, inspect.isfunction)
    if name[0] != "_" and function.__module__.startswith("fastreg.plot.")
}
PUBLIC = TOP | METHODS | PLOTS


def entries(value, section):
    listed = NumpyDocString(inspect.getdoc(value))[section]
    assert all(entry.desc for entry in listed)
    return [name for entry in listed for name in entry.name.split(", ")]


@pytest.mark.parametrize("name", PUBLIC)
def test_every_parameter_and_result_is_described(name):
    value = PUBLIC[name]
    if dataclasses.is_dataclass(value):
        assert {field.name for field in dataclasses.fields(value)} <= set(
            entries(value, "Attributes")
        )
        return
    signature = inspect.signature(value)
    spelt = [str(p).split(":")[0].split("=")[0] for p in signature.parameters.values()]
    assert sorted(entries(value, "Parameters")) == sorted(set(spelt) - {"self"})
    assert [p for p in spelt if p.startswith("**") and p != "**params"] == []
    assert "_array_like" not in str(signature)  # An evaluated ArrayLike fills a screen.
    if inspect.isclass(value):
        assert entries(value, "Attributes")
    elif signature.return_annotation not in (None, "None"):
        assert entries(value, "Returns")


@pytest.mark.parametrize("name", PUBLIC)
def test_the_example_runs(name):
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(PUBLIC[name]), {}, name, None, 0)
    outcome = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(example)
    plt.close("all")
    assert outcome.attempted
    assert not outcome.failed


@pytest.mark.parametrize("name", CLASSES)
def test_the_source_of_a_class_can_be_read(name):
    assert f"class {name}(" in inspect.getsource(CLASSES[name])
