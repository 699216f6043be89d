#!/usr/bin/env bash
# What the checks on real builds share. They set `results` to a folder.

# Runs warmcheck, and fails unless it exits with a status that fits the first argument.
expect_exit() {
  local expected=$1 status=0
  shift
  printf '\n$ warmcheck %s\n' "$*"
  # shellcheck disable=SC2086 # the default is several words
  ${WARMCHECK_BINARY:-cargo run --quiet --} "$@" | tee "${results:?}/output.txt" || status=$?
  [[ $status =~ ^$expected$ ]] || { echo "it exited $status, not $expected" >&2; exit 1; }
}

expect_output() {
  grep -qE -- "$1" "$results/output.txt" || { echo "its output lacks: $1" >&2; exit 1; }
}
