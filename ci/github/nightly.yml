# Runs the suite on every kind of GPU that it names, and ends in one report.
#
# Repository variables:
#   WARMCHECK_GIT      the Git URL of warmcheck's source
#   WARMCHECK_REV      optional: the commit or tag to install
#   WARMCHECK_RUNNERS  optional: the GPUs to run on, such as L40S,H200
# Each self-hosted runner needs cargo, and the label that `warmcheck list --matrix` shows.
name: vLLM nightly

on:
  schedule:
    - cron: "17 1 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency: warmcheck-nightly

env:
  WARMCHECK_SUITE: "cases"
  WARMCHECK_GIT: ${{ vars.WARMCHECK_GIT }}
  WARMCHECK_REV: ${{ vars.WARMCHECK_REV }}

jobs:
  plan:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    outputs:
      matrix: ${{ steps.list.outputs.matrix }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Install warmcheck
        run: |
          cargo install warmcheck --locked --root "$RUNNER_TOOL_CACHE/warmcheck" \
            --git "${WARMCHECK_GIT:?set this repository variable}" ${WARMCHECK_REV:+--rev "$WARMCHECK_REV"}
          echo "$RUNNER_TOOL_CACHE/warmcheck/bin" >> "$GITHUB_PATH"
      # Floating tags are resolved here, once, so that one that moves tonight cannot split the fleet.
      - name: List the runners and pin the builds
        id: list
        env:
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
          RUNNERS: ${{ vars.WARMCHECK_RUNNERS }}
        run: |
          matrix=$(warmcheck list --matrix="$RUNNERS" --write-pins pins.json)
          echo "matrix=$matrix" >> "$GITHUB_OUTPUT"
      - uses: actions/upload-artifact@v6
        with:
          name: pins
          path: pins.json
          overwrite: true

  run:
    name: Run on ${{ matrix.label }}
    needs: plan
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    runs-on: [self-hosted, "${{ matrix.label }}"]
    timeout-minutes: 300
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Install warmcheck
        run: |
          cargo install warmcheck --locked --root "$RUNNER_TOOL_CACHE/warmcheck" \
            --git "${WARMCHECK_GIT:?set this repository variable}" ${WARMCHECK_REV:+--rev "$WARMCHECK_REV"}
          echo "$RUNNER_TOOL_CACHE/warmcheck/bin" >> "$GITHUB_PATH"
      - uses: actions/download-artifact@v7
        with:
          name: pins
      # With exec, a cancellation reaches warmcheck, which then stops its servers.
      - name: Run the suite
        env:
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
          REQUIRE_GPU: ${{ matrix.gpu && 'yes' || '' }}
        run: exec warmcheck run --locked --pins pins.json --out results ${REQUIRE_GPU:+--require-gpu}
      - uses: actions/upload-artifact@v6
        if: always()
        with:
          name: results-${{ matrix.label }}
          path: results
          overwrite: true

  # GitHub lets a job wait a whole day for its runner, and the report would wait with it.
  deadline:
    needs: plan
    runs-on: ubuntu-latest
    continue-on-error: true
    permissions:
      actions: write
    steps:
      - name: Give up on runners that never come
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
          PATIENCE_SECONDS: 10800
        run: |
          while sleep 60; do
            states=$(gh run view "$GITHUB_RUN_ID" --json jobs \
              --jq '.jobs[] | select(.name | startswith("Run on ")) | .status') || continue
            if [[ $states != *queued* ]]; then
              exit
            elif [[ $states != *in_progress* ]] && ((SECONDS >= PATIENCE_SECONDS)); then
              exec gh run cancel "$GITHUB_RUN_ID"
            fi
          done

  report:
    needs: [plan, run]
    if: always() && needs.plan.result == 'success'
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - name: Install warmcheck
        run: |
          cargo install warmcheck --locked --root "$RUNNER_TOOL_CACHE/warmcheck" \
            --git "${WARMCHECK_GIT:?set this repository variable}" ${WARMCHECK_REV:+--rev "$WARMCHECK_REV"}
          echo "$RUNNER_TOOL_CACHE/warmcheck/bin" >> "$GITHUB_PATH"
      - uses: actions/download-artifact@v7
        continue-on-error: true
        with:
          pattern: results-*
          path: artifacts
      - name: Merge the results
        env:
          REQUIRE: ${{ join(fromJSON(needs.plan.outputs.matrix).include.*.require, ',') }}
        run: warmcheck report artifacts --out report ${REQUIRE:+--require "$REQUIRE"}
      - name: Write the job summary
        if: always()
        run: cat report/summary.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v6
        if: always()
        with:
          name: report
          path: report
          overwrite: true
