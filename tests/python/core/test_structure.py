"""The shape of the package, as docs/architecture.md gives it."""

import ast
import graphlib
import itertools
import re
import sys
from pathlib import Path

import pytest
import torch

import ksubset
import ksubset.torch as kt
import oracle
from ksubset import _native

PACKAGE = Path(ksubset.__file__).parent
MODULES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts): ast.parse(path.read_text())
    for path in sorted(PACKAGE.rglob("*.py"))
}
# What a feature may import besides `_core`, in NumPy's half and in torch's.
BELOW = {
    "_core": set(),
    "_esp": set(),
    "_loss": {"_esp"},
    "_sampling": {"_esp"},
    "_linalg": {"_sampling"},
    "_codec": set(),
    "_distillation": {"_loss"},
    "_distributed": {"_sampling", "_linalg"},
}


def imports(tree):
    """The package's modules that `tree` imports, also inside functions."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0
            names = [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
        else:
            continue
        yield from {name.removeprefix("ksubset.") for name in names if "ksubset." in name} & {
            *MODULES
        }


def feature(module):
    if module == "torch._shared_seeds":  # Stored pickles name that file.
        return "_distributed"
    return module.removeprefix("torch.").partition(".")[0]


def points_down(module, imported):
    if imported.startswith("torch.") and not module.startswith("torch."):
        return False
    return feature(imported) in {feature(module), "_core", *BELOW[feature(module)]}


def test_imports_point_down():
    private = [name for name in MODULES if feature(name) in BELOW]
    assert set(MODULES) - set(private) == {"__init__", "dask", "torch.__init__", "torch.compat"}
    edges = [(name, other) for name in private for other in imports(MODULES[name])]
    assert len(edges) > 100
    assert [edge for edge in edges if not points_down(*edge)] == []


def test_an_import_that_points_up_is_noticed():
    (found,) = imports(ast.parse("def f():\n from ksubset.torch._loss import linear"))
    assert points_down("torch._loss.chunks", found)
    assert not points_down("torch._core.operator", found)
    assert not points_down("_esp.polynomials", "torch._core.operator")


def test_no_import_comes_back():
    graphlib.TopologicalSorter(
        {name: set(imports(tree)) for name, tree in MODULES.items()}
    ).prepare()


def test_no_module_only_re_exports():
    for name, tree in MODULES.items():
        if not name.endswith("__init__"):
            assert any(isinstance(n, ast.FunctionDef | ast.ClassDef) for n in tree.body), name
        elif feature(name) in BELOW:
            assert len(tree.body) == 1, name


@pytest.mark.parametrize(
    "name", ["core", "esp", "loss", "sampling", "linalg", "codec", "distillation"]
)
def test_a_feature_has_one_name(name):
    folders = (
        "include/ksubset/",
        "src/python/binding/",
        "src/python/ksubset/torch/_",
        "tests/python/",
    )
    assert all((oracle.ROOT / f"{folder}{name}").is_dir() for folder in folders)


def private_names(tree):
    """Those that are imported from elsewhere, or looked up on anything but `self` and `super()`."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) not in ("self", "super()"):
            yield node.attr
        elif isinstance(node, ast.ImportFrom) and not node.module.startswith("ksubset"):
            yield from (*node.module.split("."), *(alias.name for alias in node.names))


def test_torchs_private_names_stay_in_two_files():
    own = {"_metadata"}  # A state dict's, which a module that saves itself must fill in.
    for node in itertools.chain.from_iterable(map(ast.walk, MODULES.values())):
        if isinstance(node, ast.FunctionDef):
            own.add(node.name)
        elif isinstance(getattr(node, "ctx", None), ast.Store):
            own.add(getattr(node, "id", None) or getattr(node, "attr", None))
    users = {
        module
        for module, tree in MODULES.items()
        if any(re.match("_[A-Za-z]", name) for name in set(private_names(tree)) - own)
    }
    assert users - {"dask"} == {"torch._core.internals", "torch._core.fsdp"}


def test_python_asks_the_table_about_designs():
    """But for a default, and for the one design that logits are drawn by."""
    ambiguous = {
        "uniform",
        "poisson",
        "successive",
        "priority",
    }  # also a source of weights, or a formula
    names = set(_native.sampling.designs) - ambiguous
    for module, tree in MODULES.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.Compare):
                constants = {x.value for x in ast.walk(node) if isinstance(x, ast.Constant)}
                assert not constants & names, module


def test_the_way_from_the_loss_to_its_kernel(monkeypatch):
    files = []

    def kernel(*args):
        frame = sys._getframe(1)
        while frame is not None:
            files.insert(0, Path(frame.f_code.co_filename))
            frame = frame.f_back
        _native.loss.forward(*args)

    monkeypatch.setattr(kt._loss.operators.topk_loss, "_kernel", kernel)
    scores = torch.tensor([[1.0, 2.0, 3.0, 4.0]], requires_grad=True)
    assert kt.smooth_topk_loss(scores, torch.tensor([0]), 2).item() == pytest.approx(2.126928)
    own = (file.relative_to(PACKAGE) for file in files if file.is_relative_to(PACKAGE))
    stops = [str(file) for file, _ in itertools.groupby(own)]
    assert stops == ["torch/_loss/functions.py", "torch/_core/operator.py"]
    page = (oracle.ROOT / "docs" / "architecture.md").read_text()
    assert all(stop in page for stop in stops)
