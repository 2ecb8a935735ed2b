#!/usr/bin/env bash
# Tests and times Spool on a GPU: gpu_check.sh DATA [PART...], where DATA is a folder with Fashion-MNIST, and the parts
# are tests, sanitizer, examples, steps and wide. Spool's programs, compute-sanitizer and a python3 whose PyTorch has
# CUDA must be on PATH. Every part runs, and the last line names those that failed.
set -uo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
data=${1:?usage: gpu_check.sh DATA [PART...]}
shift
export SPOOL_TEST_CHECKOUT=$root
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

cuda_tests() { "${@:2}" "$(command -v spool-tests)" --gtest_brief=1 "--gtest_filter=$1"; }

tests() {
  cuda_tests '*cuda*'
  cuda_tests '*Recurrent*cuda*' env SPOOL_CUDA_STEP_LOOPS=1
}

# Spool's own kernels are all named "kernel". Running out of memory is tested, so failed calls are no finding.
sanitizer() {
  for tool in memcheck racecheck; do
    cuda_tests '*Recurrent*cuda*:*EveryOp.ValuesAndGradients*cuda*:*EveryOp.Compiled*cuda*:*Chains*cuda*' env SPOOL_CUDA_STEP_LOOPS=1 compute-sanitizer --tool "$tool" \
      --kernel-name kne=kernel --report-api-errors no --target-processes all --error-exitcode 1
  done
}

examples() {
  cd "$scratch"
  time train_resnet --device cuda --data "$data" | tee resnet.log
  awk '/test accuracy/ { last = $3 + 0 } END { exit last < 92 }' resnet.log
  cat "$root"/docs/*.md "$root"/src/*/*.cpp >text
  time train_char_rnn --device cuda --text text
}

steps() {
  for dtype in f32 bf16; do
    python3 -B "$root/bench/compare.py" "$(command -v spool-bench)" --device cuda --dtype "$dtype" --turns 1
  done
  echo "With Spool's own recurrent kernel:"
  SPOOL_CUDA_STEP_LOOPS=1 spool-bench rnn char_lstm word_lstm --device cuda --dtype f32 bf16 --mode eager compile
}

wide() {
  for group in layers zoo ops; do python3 -B "$root/bench/wide.py" "$(command -v spool-bench-wide)" "$group" --device cuda; done
}

# Without a GPU the tests would skip, and seem to pass.
spool-bench tiny --device cuda --seconds 0 >/dev/null || exit
[[ $# -gt 0 ]] || set -- tests sanitizer examples steps wide
failed=()
for part in "$@"; do
  echo "== $part"
  (
    set -e
    "$part"
  )
  [[ $? == 0 ]] || failed+=("$part")
done
echo "Failed: ${failed[*]:-nothing}"
[[ ${#failed[@]} == 0 ]]
