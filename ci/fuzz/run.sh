#!/usr/bin/env bash
# Fuzzes the log reader with libFuzzer, on stable Rust: run.sh [SECONDS]
# It starts from pieces of the fixtures, and of the logs in WARMCHECK_TEST_DATA if that is set.
# An input that fails is left in target/.
set -euo pipefail
shopt -s nullglob
cd "$(dirname "$0")"

mkdir -p target/corpus
for log in ../../harness/tests/fixtures/logs/*.log "${WARMCHECK_TEST_DATA:-/nonexistent}"/logs/*.log; do
  cut -b -400 "$log" | sed -n 1,300p |
    split --line-bytes 3000 - "target/corpus/$(basename "$log")-"
done

cargo rustc --release -- -C passes=sancov-module \
  -C llvm-args=-sanitizer-coverage-level=4 \
  -C llvm-args=-sanitizer-coverage-inline-8bit-counters \
  -C llvm-args=-sanitizer-coverage-pc-table \
  -C llvm-args=-sanitizer-coverage-trace-compares
exec target/release/log -max_total_time="${1:-600}" -max_len=4096 -timeout=10 \
  -artifact_prefix=target/ target/corpus
