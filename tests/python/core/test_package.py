import ast
import subprocess
import sys
from pathlib import Path

import ksubset
import oracle
from ksubset import _native

WITHOUT_TORCH = """
import sys
import ksubset
print(ksubset.marginals([0, 0, 0, 0], 2).round(9).tolist(), "torch" in sys.modules)
sys.modules["torch"] = None
try:
    ksubset.torch
except ImportError as error:
    print(error)
"""


def test_numpy_functions_need_no_torch():
    output = subprocess.check_output([sys.executable, "-c", WITHOUT_TORCH], text=True)
    assert output.splitlines() == [
        "[0.5, 0.5, 0.5, 0.5] False",
        "ksubset.torch needs PyTorch: pip install torch",
    ]


def test_pyproject_has_the_version_that_cmake_has():
    assert f'\nversion = "{ksubset.__version__}"\n' in (oracle.ROOT / "pyproject.toml").read_text()


def test_the_stub_names_what_the_extension_has():
    stub = ast.parse((Path(ksubset.__file__).parent / "_native.pyi").read_text())
    features = [node for node in stub.body if isinstance(node, ast.ClassDef)]
    assert {node.name for node in features} == {
        "esp",
        "loss",
        "sampling",
        "distillation",
        "linalg",
        "codec",
    }
    for feature in features:
        defined = {name for name in vars(getattr(_native, feature.name)) if name[0] != "_"}
        opaque = {"Prepared", "Backend", "Options"}
        assert {node.target.id for node in feature.body} == defined - opaque


def test_a_star_import_leaves_the_callers_torch_alone():
    names = {}
    exec("import torch, ksubset.torch\nfrom ksubset import *", names)
    assert names["torch"].__name__ == "torch"
    assert names["sample"] is ksubset.sample
