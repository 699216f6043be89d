#!/usr/bin/env bash
# Fuzzes the log reader with libFuzzer, on stable Rust: run.sh [SECONDS] [log|settings]
# It starts from pieces of the fixtures, and of the logs in WARMCHECK_TEST_DATA if that is set.
# An input that fails is left in target/.
set -euo pipefail
shopt -s nullglob
cd "$(dirname "$0")"

target=${2:-log}
corpus=target/corpus-$target
mkdir -p "$corpus"
for log in ../../harness/tests/fixtures/logs/*.log "${WARMCHECK_TEST_DATA:-/nonexistent}"/logs/*.log; do
  if [[ $target == settings ]]; then
    sed -n 's/.* with config: //p' "$log" | sed 's/, \([a-z_]*_config=\)/\n\1/g'
  else
    cut -b -400 "$log" | sed -n 1,300p
  fi | split --line-bytes 3000 - "$corpus/$(basename "$log")-"
done

cargo rustc --release --bin "$target" -- -C passes=sancov-module \
  -C llvm-args=-sanitizer-coverage-level=4 \
  -C llvm-args=-sanitizer-coverage-inline-8bit-counters \
  -C llvm-args=-sanitizer-coverage-pc-table \
  -C llvm-args=-sanitizer-coverage-trace-compares
exec "target/release/$target" -max_total_time="${1:-600}" -max_len=4096 -timeout=10 \
  -artifact_prefix=target/ "$corpus"
