#!/usr/bin/env bash
# Fuzzes a reader with libFuzzer, on stable Rust: run.sh [SECONDS] [log|settings|import|baseline]
# It starts from the fixtures, and from the logs in WARMCHECK_TEST_DATA if that is set.
# An input that fails is left in target/.
set -euo pipefail
shopt -s nullglob
cd "$(dirname "$0")"

target=${2:-log}
corpus=target/corpus-$target
fixtures=../../harness/tests/fixtures
mkdir -p "$corpus"
case $target in
  import)
    find "$fixtures"/imports* -type f ! -name expected.json -exec cp -t "$corpus" --backup=numbered {} +
    ;;
  baseline)
    find "$fixtures" ../../cases -name '*answers.jsonl' -size -16k -exec cp -t "$corpus" --backup=numbered {} +
    ;;
  *)
    for log in "$fixtures"/logs/*.log "${WARMCHECK_TEST_DATA:-/nonexistent}"/logs/*.log; do
      if [[ $target == settings ]]; then
        sed -n 's/.* with config: //p' "$log" | sed 's/, \([a-z_]*_config=\)/\n\1/g'
      else
        cut -b -400 "$log" | sed -n 1,300p
      fi | split --line-bytes 3000 - "$corpus/$(basename "$log")-"
    done
    ;;
esac

# Naming the host gives these flags to every library, and keeps them from the build scripts.
host=$(rustc --print host-tuple)
RUSTFLAGS="-C passes=sancov-module -C llvm-args=-sanitizer-coverage-level=3
  -C llvm-args=-sanitizer-coverage-inline-8bit-counters -C llvm-args=-sanitizer-coverage-pc-table"
RUSTFLAGS=${RUSTFLAGS//$'\n'/} cargo build --release --target "$host" --bin "$target"
exec "target/$host/release/$target" -max_total_time="${1:-600}" -max_len=16384 -timeout=20 \
  -artifact_prefix=target/ "$corpus"
