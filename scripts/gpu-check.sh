#!/usr/bin/env bash
# Every GPU test, compute-sanitizer and the GPU benchmarks.
#
#   scripts/gpu-check.sh build         compiles the programs into build/gpu-check, and needs no GPU
#   scripts/gpu-check.sh build-python  the same for the package, with PYTHON's scikit-build-core, nanobind
#                                      and patchelf
#   scripts/gpu-check.sh list          names the checks in order: code that has never run comes first
#   scripts/gpu-check.sh [NAME...]     runs the checks whose names start so, or all; it compiles nothing
#
# A check is stopped after nine minutes, and the others go on after a failure. Each leaves its output
# in LOGS (build/gpu-logs). The checkout and build/gpu-check may be copied to another machine.
# The builds are for CUDAARCHS, or else this machine's GPU, or else Hopper. They install nothing: see
# scripts/install-packages.sh.
set -euo pipefail
cd "$(dirname "$0")/.."

stage=build/gpu-check
logs=${LOGS:-build/gpu-logs}
python=${PYTHON:-python3}
programs=(tests/ksubset_tests tests/sampling/ksubset_sampling_tests tests/linalg/ksubset_slices_tests
  tests/linalg/ksubset_conv_tests tests/codec/ksubset_quantize_tests tests/cli/ksubset_cli_tests
  bench/ksubset_gpu_bench bench/ksubset_conv_bench)

architecture=90
if nvidia-smi --list-gpus >/dev/null 2>&1; then architecture=native; fi
export CUDAARCHS=${CUDAARCHS:-$architecture}

build() {
  local tree=${KSUBSET_BUILD_DIR:-build/gpu} targets=("${programs[@]##*/}")
  cmake --preset test -B "$tree" -DKSUBSET_CUDA=ON -DCMAKE_CUDA_ARCHITECTURES="$CUDAARCHS" --log-level=WARNING
  cmake --build "$tree" --target "${targets[@]}" ksubset_cli
  install -D --strip --target-directory="$stage" "${programs[@]/#/$tree/}" "$tree/ksubset"
  # Google Benchmark and oneDNN, which a machine with the CUDA toolkit may still lack.
  ldd "$stage"/ksubset_* | awk '/lib(benchmark|dnnl)/ { print $3 }' | sort -u |
    xargs --no-run-if-empty install -D --target-directory="$stage/lib"
}

names=()
declare -A commands
check() {
  names+=("$1")
  commands[$1]=$2
}
gtest() { echo "$stage/$1 --gtest_brief=1 --gtest_filter='$2'"; }
sanitized() {
  for tool in memcheck racecheck synccheck initcheck; do
    check "sanitize-$1-$tool" "compute-sanitizer --tool $tool --error-exitcode 1 $(gtest "$2" "$3")"
  done
}

choosing="$python -m pytest -q -k cuda tests/python/sampling/test_gate.py tests/python/loss/test_loss_targets.py"
distilling="$python -m pytest -q -k cuda tests/python/distillation"
check new-distillation "$distilling"
check new-priority "$python -m pytest -q -k cuda tests/python/sampling/test_priority.py tests/python/sampling/test_strata.py"
check new-gate-and-targets "$choosing"
check new-engine "$(gtest ksubset_tests 'Path/AnyK.*/cuda:Path/Esp.*/cuda')"
check new-samplers "$(gtest ksubset_sampling_tests '*/cuda:Gpu*')"
check new-parts "$(gtest ksubset_tests 'Path/Parts.*/cuda')"
check new-quantizers "$(gtest ksubset_quantize_tests '*/cuda*:Gpu*')"
check new-gathers "$(gtest ksubset_slices_tests '*/cuda')"
check new-products "$(gtest ksubset_conv_tests 'Route/*/cuda')"
check loss "$(gtest ksubset_tests '*/cuda:Gpu.*-Path/AnyK.*:Path/Esp.*:Path/Parts.*')"
check loss-general "$(gtest ksubset_tests '*/cuda_general')"
check command "$(gtest ksubset_cli_tests '*.Cuda*')"
check python-one-device "$python -m pytest -q -k 'cuda or gpu' --ignore-glob='*hook*'"
check python-hooks "$python -m pytest -q -k 'hook or ranks or dtensor or sharded or parallel'"
check bench-kernels "$stage/ksubset_gpu_bench --benchmark_counters_tabular=true"
check bench-products "$stage/ksubset_conv_bench --benchmark_counters_tabular=true --benchmark_filter=gpu/"
for script in any_k choosing distillation loss fused_loss sampling sampled; do
  check "bench-python-$script" "$python bench/python/${script}_bench.py --device cuda"
done
check bench-python-wide-resnet "$python examples/wide_resnet_step.py"
for tool in memcheck racecheck; do
  check "sanitize-gate-and-targets-$tool" "compute-sanitizer --tool $tool --error-exitcode 1 $choosing"
  check "sanitize-distillation-$tool" "compute-sanitizer --tool $tool --error-exitcode 1 $distilling"
done
sanitized engine ksubset_tests 'Path/AnyK.*/cuda-*Oracle*'
sanitized samplers ksubset_sampling_tests '*/cuda-*Distributions*'
sanitized parts ksubset_tests 'Path/Parts.*/cuda-*AtEveryCut*'
sanitized quantizers ksubset_quantize_tests '*/cuda*'
sanitized gathers ksubset_slices_tests '*/cuda'
sanitized loss ksubset_tests 'Gpu.*:*Esp*/cuda:*LossCases*/cuda:*LossProp*/cuda'
sanitized tree ksubset_tests '*Enumeration/cuda_general:*AnyKUpToN/cuda_general'
# The first needs 18 GB of device memory.
check large-batch "$(gtest ksubset_tests 'Gpu.DISABLED_*') --gtest_also_run_disabled_tests"
for path in cuda cuda_general; do
  check "large-grid-$path" "KSUBSET_PATHS=$path $(gtest ksubset_tests '*WholeGrid') --gtest_also_run_disabled_tests"
done

case ${1:-} in
  build)
    build
    exit
    ;;
  build-python) exec "$python" -m pip install --no-build-isolation --no-deps --upgrade --target "$stage/site" . ;;
  list) printf '%s\n' "${names[@]}" && exit ;;
esac

chosen=()
for prefix in "${@:-}"; do
  before=${#chosen[@]}
  for name in "${names[@]}"; do
    if [[ $name == "$prefix"* ]]; then chosen+=("$name"); fi
  done
  if ((${#chosen[@]} == before)); then
    echo "$0: no check is named '$prefix'; '$0 list' names them" >&2
    exit 2
  fi
done
if [[ ! -d $stage ]]; then
  echo "$0: there is nothing in $stage; first run '$0 build'" >&2
  exit 2
fi
if ! nvidia-smi --list-gpus; then
  echo "$0: no GPU was found" >&2
  exit 1
fi

export PYTHONPATH=$PWD/$stage/site PYTHONUNBUFFERED=1 KSUBSET_SOURCE_DIR=$PWD KSUBSET_CLI=$PWD/$stage/ksubset
export LD_LIBRARY_PATH=$PWD/$stage/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
mkdir -p "$logs"
failed=()
for name in "${chosen[@]}"; do
  start=$SECONDS status=0
  timeout --kill-after=10 540 bash -c "${commands[$name]}" >"$logs/$name.log" 2>&1 || status=$?
  echo "== $name: status $status after $((SECONDS - start)) s"
  if ((status != 0)); then failed+=("$name"); fi
  if ((status != 0)) || [[ $name == bench-* ]]; then tail -n 40 "$logs/$name.log"; fi
done
if ((${#failed[@]} > 0)); then
  echo "== failed: ${failed[*]}"
  exit 1
fi
