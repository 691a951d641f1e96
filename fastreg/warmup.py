"""Compiling ahead of use, from the kernels' declared signatures."""

import contextlib
from collections.abc import Sequence

from fastreg.data import options
from fastreg.data.designs import Compressed, Table, Terms
from fastreg.jit import cache, signatures, threads, workers
from fastreg.jit.decorators import compile_kernel
from fastreg.jit.processors import LEVELS, TARGET
from fastreg.jit.signatures import Signature

# Each family, and the folders of `models` that it builds on.
FAMILIES = {
    "least_squares": ("ridge",),
    "elastic_net": ("least_squares",),
    "glm": ("least_squares", "elastic_net"),
    "polynomial": ("least_squares", "elastic_net"),
    "sgd": (),
    "stagewise": ("least_squares", "elastic_net"),
    "local": (),
    "groups": ("least_squares", "elastic_net"),
    "rolling": ("least_squares",),
}
_STORAGES = ("float64", "float32", "sparse", "table")
_DESIGNS = {Compressed: "sparse", Table: "table", Terms: "polynomial"}


def _needs(signature: Signature) -> set[str]:
    """The folders of `models`, and the storages, without which nothing calls it."""
    needs = {name.split(".")[2] for name in signature.packages if name.startswith("fastreg.models")}
    for kind in cache.types_within(signature.kinds):
        if (named := getattr(kind, "instance_class", None)) in _DESIGNS:
            needs.add(_DESIGNS[named])
        if str(getattr(kind, "dtype", "")) == "float32":
            needs.add("float32")
    return needs


def chosen_signatures(
    families: Sequence[str], storages: Sequence[str], threaded: bool
) -> list[Signature]:
    chosen = {options.choice("storage", storage, _STORAGES) for storage in storages}
    for family in families or FAMILIES:
        chosen.update([options.choice("family", family, FAMILIES), *FAMILIES[family]])
    every = signatures.declared()
    return [each for each in every if _needs(each) <= chosen and (threaded or not each.is_parallel)]


def warmup(
    *families: str,
    storages: Sequence[str] = _STORAGES,
    threaded: bool = True,
    portable: bool = False,
) -> None:
    """Compile kernels now, on all cores, or load them from disk, so that no later call waits.

    Compiling everything takes minutes, so name what you use.

    Parameters
    ----------
    *families : str
        Any of "least_squares" (with ridge), "elastic_net", "glm", "polynomial", "sgd", "stagewise",
        "local", "groups" and "rolling". By default, all of them.
    storages : sequence of str, default ("float64", "float32", "sparse", "table")
        The kinds of X to compile for. A "table" is a frame with categorical columns. The others
        all use float64 kernels, so those are always compiled.
    threaded : bool, default True
        Whether to compile the parallel kernels too, which starts Numba's thread pool. Forked
        workers never use them.
    portable : bool, default False
        Whether to fill the cache for every processor of this architecture, as for a container's
        image, and not just for this model. On x86-64 that takes twice as long.

    Examples
    --------
    >>> import fastreg
    >>> fastreg.warmup("least_squares", storages=["float64"], threaded=False)
    """
    wanted = chosen_signatures(families, storages, threaded)
    if portable:
        for level in LEVELS:
            workers.compile_in_workers(wanted, level)
    elif missing := [each for each in wanted if each.dispatcher._cache.read(each.kinds) is None]:
        with contextlib.suppress(RuntimeError, OSError):  # What workers leave is compiled below.
            workers.compile_in_workers(missing, TARGET)
    if not (threaded and threads.may_use_threads()):  # Loading a parallel kernel starts the pool.
        wanted = [each for each in wanted if not each.is_parallel]
    for dispatcher, kinds in wanted:
        compile_kernel(dispatcher, kinds)
