#!/usr/bin/env bash
# Cross-compiles the library's tests for aarch64, and runs a short set of them under qemu-user. Also
# checks that the command and the Python extension compile there.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/install-packages.sh arm
scripts/python-env.sh
cmake --preset arm
cmake --build --preset arm --parallel "$(getconf _NPROCESSORS_ONLN)" --target \
  ksubset_tests ksubset_sampling_tests ksubset_conv_tests ksubset_portability_tests

# This machine's Python headers stand in for the target's. Debian keeps one of them by processor.
python=build/python-env/bin/python
mkdir -p build/arm/include/aarch64-linux-gnu
for folder in /usr/include/"$(g++ -dumpmachine)"/python3*; do
  if [[ -d $folder ]]; then ln -sfn "$folder" "build/arm/include/aarch64-linux-gnu/${folder##*/}"; fi
done
flags=(-std=c++20 -fsyntax-only -fvisibility=hidden -Wall -Wextra -Wshadow -Werror
  -I. -Iinclude -Isrc -isystem /usr/include/eigen3 -isystem build/arm/include
  -isystem "$("$python" -c 'import sysconfig; print(sysconfig.get_path("include"))')"
  -isystem "$("$python" -m nanobind --include_dir)"
  -DKSUBSET_VERSION='""' -DKSUBSET_PYTHON_VERSION='""' -DKSUBSET_PYTHON_CUDA=0 -DKSUBSET_PYTHON_EIGEN=1)
# These would need the target's libraries to link.
for folder in src/io src/model src/store src/cli src/python/binding; do
  echo "Checking $folder"
  find "$folder" -name '*.cpp' -printf '#include "%p"\n' | sort | grep -v 'cuda_backend\|dnnl_module' |
    aarch64-linux-gnu-g++ "${flags[@]}" -x c++ -
done

# A program, and the patterns of its tests to run. Long double is emulated twice over, so the tests
# that lean on the oracle are left out.
run_tests() {
  local IFS=:
  qemu-aarch64 -L /usr/aarch64-linux-gnu "build/arm/tests/$1" --gtest_brief=1 --gtest_filter="${*:2}"
}

run_tests portability/ksubset_portability_tests '*/general' '*/portable'
run_tests ksubset_tests 'Half*' 'Philox*' 'Path/Esp.MatchesEnumeration/portable' \
  'Path/LossCases.*/portable' 'Path/LossProperties.EveryType*/portable' \
  'Path/Parts.Merged*/portable' 'Path/Range.Hard*/portable' 'Path/Range.Second*/portable' \
  'Targets.EveryPath*' 'Distillation.*'
run_tests sampling/ksubset_sampling_tests 'Sampling.Threads*' 'Path/SamplingOracles.*/portable' \
  'Stochastic/Gate.*' 'Tables.*'
run_tests linalg/ksubset_conv_tests 'Route/DenseConv.Matches*/portable' \
  'Route/SampledConv.SumsWhat*/portable' 'Route/SampledConv.Neither*/portable'
