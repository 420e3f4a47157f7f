#!/usr/bin/env bash
# Builds the Python package into build/python-site and runs its tests. Arguments go to pytest:
#   -m install   installs from a wheel, an sdist and a git URL, in fresh environments
#   -m gpt2      checks accuracy on GPT-2's logits (first: build/python-env/bin/pip install transformers)
# The extension is built in KSUBSET_BUILD_DIR. That is the tree of the C++ tests if there is one, so
# that the CUDA kernels are compiled once, and otherwise build/python.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/python-env.sh
python=$PWD/build/python-env/bin/python
site=$PWD/build/python-site

tree=${KSUBSET_BUILD_DIR:-build/test}
if [[ -z ${KSUBSET_BUILD_DIR:-} && ! -f $tree/CMakeCache.txt ]]; then tree=build/python; fi
options=(-DKSUBSET_BUILD_PYTHON=ON -DPython_EXECUTABLE="$python")
if [[ ! -f $tree/CMakeCache.txt ]]; then options+=(-DKSUBSET_BUILD_CLI=OFF -DKSUBSET_WERROR=ON); fi
cmake -S . -B "$tree" --log-level=WARNING "${options[@]}"
cmake --build "$tree" --target ksubset_python --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}"

rm -rf "$site"
cmake --install "$tree" --component python --prefix "$site"
cp -R src/python/ksubset "$site"

PYTHONPATH=$site "$python" -m pytest "$@"
