#!/usr/bin/env bash
# clang-format and clang-tidy on all C++ and CUDA. clang-tidy uses the build of scripts/test.sh.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/install-packages.sh lint
git ls-files -z '*.hpp' '*.cpp' '*.inc' '*.cu' '*.cuh' | xargs -0 clang-format-19 --dry-run --Werror

build=build/test
if [[ ! -f $build/compile_commands.json ]]; then
  echo "$0: run scripts/test.sh first; clang-tidy needs its compile commands" >&2
  exit 1
fi

tidy() {
  local flags=(-p "$build")
  if [[ $1 == tests/consumer/* || $1 == *.cu ]]; then
    # These have no command that clang can follow. It includes a header that CUDA 13 dropped,
    # which is also the place to declare the one intrinsic that it lacks.
    local toolkit
    toolkit=$(sed -n 's|^CUDAToolkit_BIN_DIR:PATH=\(.*\)/bin$|\1|p' "$build/CMakeCache.txt")
    if [[ -z $toolkit ]]; then return; fi
    mkdir -p "$build/lint"
    echo '__device__ void __stcs(uint4*, uint4);' >"$build/lint/texture_fetch_functions.h"
    flags=(-- -std=c++20 -I"$PWD/include" -I"$PWD/cuda" -isystem "$toolkit/include"
      -isystem "$toolkit/include/cccl" -idirafter "$build/lint")
    if [[ $1 == *.cu ]]; then
      flags+=(-xcuda --cuda-host-only --cuda-path="$toolkit" -Wno-unknown-cuda-version)
    fi
  elif ! grep -qF "\"file\": \"$PWD/$1\"" "$build/compile_commands.json"; then
    echo "$1 is not in this build, so clang-tidy leaves it out"
    return
  fi
  clang-tidy-19 --quiet "$1" "${flags[@]}" 2>&1 | { grep -v '^[0-9]* warnings\? generated' || true; }
}
export -f tidy
export build
git ls-files -z '*.cpp' '*.cu' |
  xargs -0 -n 1 -P "$(getconf _NPROCESSORS_ONLN)" bash -o pipefail -c 'tidy "$0"'
