#!/usr/bin/env bash
# Builds everything, and runs the C++ tests and then the Python tests. With `cpp`, only the former.
set -euo pipefail
cd "$(dirname "$0")/.."

if (($# > 1)) || [[ ${1:-cpp} != cpp ]]; then
  echo "usage: $0 [cpp]" >&2
  exit 2
fi
cores=$(getconf _NPROCESSORS_ONLN)
scripts/install-packages.sh test

# Installing torch is mostly waiting, so it goes on beside the build.
if (($# == 0)); then
  scripts/python-env.sh &
  installing=$!
fi

# The preset builds for Hopper alone, which would not run on an older GPU in this machine.
options=()
if nvidia-smi --list-gpus >/dev/null 2>&1; then
  options=(-DCMAKE_CUDA_ARCHITECTURES=native)
elif [[ $(nvcc --help 2>/dev/null) == *--Ofast-compile* ]]; then
  options=(-DCMAKE_CUDA_FLAGS=--Ofast-compile=max) # No kernel will run, so none need be fast.
fi
cmake --preset test "${options[@]}"
cmake --build --preset test --parallel "$cores"
ctest --preset test --parallel "$cores"

if (($# == 0)); then
  wait "$installing"
  scripts/test-python.sh
fi
