#!/usr/bin/env bash
# Builds the ksubset command and runs it with these arguments. With none, it prints the top-k loss
# and accuracy of a Fashion-MNIST classifier's test scores.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)

# The CUDA kernels take minutes to compile, so they are built only when asked for.
preset=cpu
if [[ " $* " =~ \ --device[\ =]cuda\  ]]; then preset=release; fi

"$root/scripts/install-packages.sh" run
build=$root/build/$preset
mkdir -p "$build"
if [[ ! -x $build/ksubset ]]; then echo "Building $build/ksubset" >&2; fi
if ! (cd "$root" && cmake --preset "$preset" &&
  cmake --build --preset "$preset" --parallel "$(getconf _NPROCESSORS_ONLN)") >"$build/log" 2>&1; then
  cat "$build/log" >&2
  exit 1
fi

if (($# == 0)); then
  set -- loss "$root/examples/data/fashion_mnist_scores.csv" --label-column label -k 2
  echo "ksubset $*" >&2
fi
exec "$build/ksubset" "$@"
