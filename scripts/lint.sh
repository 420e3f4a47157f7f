#!/usr/bin/env bash
# clang-format on all C++ and CUDA, and clang-tidy on all that scripts/test.sh has compiled as C++.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/install-packages.sh lint
git ls-files -z '*.hpp' '*.cpp' '*.inc' '*.cu' '*.cuh' | xargs -0 clang-format-19 --dry-run --Werror

if [[ ! -f build/test/compile_commands.json ]]; then
  echo "$0: run scripts/test.sh first; clang-tidy needs its compile commands" >&2
  exit 1
fi
git ls-files '*.cpp' | while read -r file; do
  if grep -qF "\"file\": \"$PWD/$file\"" build/test/compile_commands.json; then
    echo "$file"
  else
    echo "$0: $file is not in this build, so clang-tidy leaves it out" >&2
  fi
done | xargs -P "$(getconf _NPROCESSORS_ONLN)" -n 1 clang-tidy-19 -p build/test --quiet 2> >(grep -v 'warnings\? generated' >&2)
