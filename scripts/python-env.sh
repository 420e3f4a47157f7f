#!/usr/bin/env bash
# Makes build/python-env, which holds torch and the tools that build, test and lint the Python
# package. It does nothing if that is up to date. Delete the folder to start afresh.
set -euo pipefail
cd "$(dirname "$0")/.."

env=build/python-env
tools=(numpy nanobind scikit-build-core patchelf build pytest safetensors pandas xarray
  "dask[dataframe,distributed]" pyarrow polars "ruff>=0.17,<0.18" "mypy>=2.5,<2.6")
stamp=$env/ksubset-tools
if [[ -f $stamp && $(<"$stamp") == "${tools[*]}" ]]; then exit; fi

with_conda() {
  command -v micromamba >/dev/null || return 1
  echo "Installing Python and conda-forge's CPU build of torch in $env (2 GB)"
  micromamba create --quiet --yes --prefix "$PWD/$env" --channel conda-forge \
    python=3.12 pip numpy pytorch-cpu
}

with_pip() {
  if ! python3 -c 'import ensurepip, os, sysconfig
assert os.path.exists(sysconfig.get_path("include") + "/Python.h")' 2>/dev/null; then
    echo "Installing Debian's python3-venv and python3-dev"
    local as_root=()
    if ((EUID != 0)); then as_root=(sudo); fi
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" apt-get install -y -qq --no-install-recommends python3-venv python3-dev
  fi
  echo "Installing torch with pip in $env (several GB; with micromamba a CPU build is used)"
  python3 -m venv --clear "$env"
  "$env/bin/python" -m pip install --quiet numpy torch
}

if ! "$env/bin/python" -c 'import torch' 2>/dev/null; then
  rm -rf "$env"
  with_conda || with_pip
fi
echo "Installing in $env: ${tools[*]}"
PIP_ROOT_USER_ACTION=ignore "$env/bin/python" -m pip install --quiet "${tools[@]}"
echo "${tools[*]}" >"$stamp"
