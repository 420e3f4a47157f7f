"""Each way in, into a fresh environment outside the checkout that has neither torch nor Eigen.

The git URL gives the last commit, not the work tree. Only the wheel is built with CUDA, where nvcc
exists, since those kernels take minutes to compile.
"""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest

import oracle

pytestmark = pytest.mark.install

CHECK = """
import importlib.util, sys
import ksubset
assert ksubset.__file__.startswith(sys.prefix), ksubset.__file__
assert importlib.util.find_spec("torch") is None
assert abs(ksubset.log_esp([1, 2, 3, 4], 2)[2] - 7.534533975487353) < 1e-12
print(ksubset.built_with_cuda)
"""


def run(*command, cwd, **variables):
    environment = os.environ | {"CMAKE_ARGS": "-DCMAKE_DISABLE_FIND_PACKAGE_Eigen3=ON"} | variables
    environment.pop("PYTHONPATH", None)
    return subprocess.check_output(command, cwd=cwd, env=environment, text=True)


def install_and_ask_for_cuda(requirement, folder):
    python = folder / "env" / "bin" / "python"
    run(sys.executable, "-m", "venv", "env", cwd=folder)
    run(
        python,
        "-m",
        "pip",
        "install",
        "--no-cache-dir",
        requirement,
        cwd=folder,
        KSUBSET_CUDA="OFF",
    )
    return run(python, "-c", CHECK, cwd=folder, CUDA_VISIBLE_DEVICES="").strip() == "True"


def test_wheel(tmp_path):
    run(sys.executable, "-m", "build", "--wheel", "--outdir", ".", oracle.ROOT, cwd=tmp_path)
    (wheel,) = tmp_path.glob("*.whl")
    names = zipfile.ZipFile(wheel).namelist()
    assert {"ksubset/py.typed", "ksubset/_native/__init__.pyi", "ksubset/torch/compat.py"} <= set(
        names
    )
    assert all(name.startswith("ksubset") for name in names)
    assert install_and_ask_for_cuda(wheel, tmp_path) == (shutil.which("nvcc") is not None)


def test_sdist(tmp_path):
    run(sys.executable, "-m", "build", "--sdist", "--outdir", ".", oracle.ROOT, cwd=tmp_path)
    (sdist,) = tmp_path.glob("*.tar.gz")
    assert not install_and_ask_for_cuda(sdist, tmp_path)


def test_git_url(tmp_path):
    assert not install_and_ask_for_cuda(f"git+{oracle.ROOT.as_uri()}", tmp_path)
