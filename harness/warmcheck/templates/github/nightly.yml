# Runs the suite on every kind of GPU that it names, and ends in one report.
#
# Repository variables:
#   WARMCHECK_WHEEL    warmcheck's wheel: a URL, a path in this repository, or a requirement
#   WARMCHECK_GIT      or else the Git URL of its source, which is built once and cached
#   WARMCHECK_REV      optional: the commit, tag or branch to build
#   WARMCHECK_RUNNERS  optional: the GPUs to run on, such as L40S,H200
#   WARMCHECK_NEXT     optional: an engine for a second lane that never turns the night red,
#                      such as image:vllm/vllm-openai:nightly
#   WARMCHECK_ISSUE    optional: `true` keeps one issue open while the nightly is red
# Each self-hosted runner needs the label that `warmcheck list --matrix` shows.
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

jobs:
  # Every other job gets its warmcheck from this one, so no runner needs Rust or Python.
  wheel:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    env:
      WHEEL: ${{ vars.WARMCHECK_WHEEL }}
      SOURCE: ${{ vars.WARMCHECK_GIT }}
      REVISION: ${{ vars.WARMCHECK_REV }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Fetch the wheel, or else the source
        id: fetch
        run: |
          if [[ -n $WHEEL ]]; then
            python3 -m pip download --no-deps --only-binary :all: --dest "$RUNNER_TEMP/wheel" -- "$WHEEL"
            exit
          fi
          git clone --quiet -- "${SOURCE:?set the repository variable WARMCHECK_WHEEL or WARMCHECK_GIT}" "$RUNNER_TEMP/source"
          git -C "$RUNNER_TEMP/source" fetch --quiet origin -- "${REVISION:-HEAD}" && REVISION=FETCH_HEAD
          git -C "$RUNNER_TEMP/source" switch --quiet --detach -- "$REVISION"
          echo "commit=$(git -C "$RUNNER_TEMP/source" rev-parse HEAD)" >> "$GITHUB_OUTPUT"
      - uses: actions/cache@v5
        if: steps.fetch.outputs.commit
        with:
          key: warmcheck-wheel-${{ steps.fetch.outputs.commit }}
          path: ${{ runner.temp }}/wheel
      - name: Build the wheel if there is none yet, and unpack it
        run: |
          cd "$RUNNER_TEMP"
          [[ -d wheel ]] || source/ci/build-wheel wheel
          python3 -m zipfile --extract wheel/*.whl unpacked
          mv unpacked/*.data/scripts program
      - uses: actions/upload-artifact@v6
        with:
          name: warmcheck
          path: ${{ runner.temp }}/program
          if-no-files-found: error
          overwrite: true

  plan:
    needs: wheel
    runs-on: ubuntu-latest
    timeout-minutes: 30
    outputs:
      matrix: ${{ steps.list.outputs.matrix }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v7
        with:
          name: warmcheck
          path: ${{ runner.temp }}/warmcheck
      - name: Install warmcheck
        run: |
          chmod +x "$RUNNER_TEMP/warmcheck/warmcheck"
          echo "$RUNNER_TEMP/warmcheck" >> "$GITHUB_PATH"
      # Floating tags are resolved here, once, so that one that moves tonight cannot split the fleet.
      - name: List the runners and pin the builds
        id: list
        env:
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
          RUNNERS: ${{ vars.WARMCHECK_RUNNERS }}
          NEXT: ${{ vars.WARMCHECK_NEXT }}
        run: |
          if [[ -n $NEXT ]]; then
            warmcheck list --engine="$NEXT" --write-pins pins.json > /dev/null ||
              echo "::warning::WARMCHECK_NEXT is not an engine that this suite can run on"
          fi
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
      - uses: actions/download-artifact@v7
        with:
          name: warmcheck
          path: ${{ runner.temp }}/warmcheck
      - name: Install warmcheck
        run: |
          chmod +x "$RUNNER_TEMP/warmcheck/warmcheck"
          echo "$RUNNER_TEMP/warmcheck" >> "$GITHUB_PATH"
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
      - name: Run the suite on the next build
        if: ${{ !cancelled() }}
        continue-on-error: true
        env:
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
          NEXT: ${{ vars.WARMCHECK_NEXT }}
        run: |
          [[ -n $NEXT ]] || exit 0
          GITHUB_ACTIONS=false exec warmcheck run --engine="$NEXT" --pins pins.json --out next
      - uses: actions/upload-artifact@v6
        if: always()
        with:
          name: next-${{ matrix.label }}
          path: next
          if-no-files-found: ignore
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
    permissions:
      actions: read
      issues: write
    env:
      GH_TOKEN: ${{ github.token }}
      GH_REPO: ${{ github.repository }}
    steps:
      - uses: actions/download-artifact@v7
        with:
          name: warmcheck
          path: ${{ runner.temp }}/warmcheck
      - name: Install warmcheck
        run: |
          chmod +x "$RUNNER_TEMP/warmcheck/warmcheck"
          echo "$RUNNER_TEMP/warmcheck" >> "$GITHUB_PATH"
      - uses: actions/download-artifact@v7
        continue-on-error: true
        with:
          pattern: results-*
          path: artifacts
      - uses: actions/download-artifact@v7
        continue-on-error: true
        with:
          pattern: next-*
          path: next
      - name: Fetch earlier nights
        continue-on-error: true
        env:
          NIGHTS: 14
        run: |
          gh run list --workflow "$GITHUB_WORKFLOW" --branch "$GITHUB_REF_NAME" --status completed \
            --limit "$NIGHTS" --json databaseId --jq '.[].databaseId' |
            while read -r id; do
              gh run download "$id" --pattern 'results-*' --dir "earlier/$id" || echo "run $id has no results left"
            done
      # Tonight alone gives the verdict. Earlier nights add the history, unless they would change it.
      - name: Merge the results
        env:
          REQUIRE: ${{ join(fromJSON(needs.plan.outputs.matrix).include.*.require, ',') }}
        run: |
          tonight=0 with_history=0
          warmcheck report artifacts --out report ${REQUIRE:+--require "$REQUIRE"} || tonight=$?
          if [[ -d artifacts && -d earlier ]]; then
            warmcheck report artifacts earlier --out history ${REQUIRE:+--require "$REQUIRE"} > /dev/null || with_history=$?
            if ((with_history == tonight)) && [[ -d history ]]; then
              rm -rf report
              mv history report
            fi
          fi
          exit "$tonight"
      - name: Write the job summary
        if: always()
        run: |
          cat report/summary.md >> "$GITHUB_STEP_SUMMARY"
          if compgen -G 'next/*' > /dev/null; then
            warmcheck report next --out report/next > /dev/null || true
            printf '\n## On the next build, which does not turn the night red\n\n' >> "$GITHUB_STEP_SUMMARY"
            cat report/next/summary.md >> "$GITHUB_STEP_SUMMARY" || true
          fi
      - name: Keep one issue open while the nightly is red
        if: always()
        env:
          WANTED: ${{ vars.WARMCHECK_ISSUE }}
          STATUS: ${{ job.status }}
          LABEL: warmcheck-nightly
        run: |
          [[ $WANTED == true ]] || exit 0
          link=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/actions/runs/$GITHUB_RUN_ID
          number=$(gh issue list --label "$LABEL" --state open --json number --jq '.[0].number // empty')
          if [[ $STATUS == success ]]; then
            [[ -z $number ]] || gh issue close "$number" --comment "The nightly is green again: $link"
            exit
          fi
          { cat report/summary.md || echo "No report was written."; printf '\n%s\n' "$link"; } > issue.md
          if [[ -n $number ]]; then
            gh issue edit "$number" --body-file issue.md
          else
            gh label create "$LABEL" --force
            gh issue create --title "The vLLM nightly is red" --label "$LABEL" --body-file issue.md
          fi
      - uses: actions/upload-artifact@v6
        if: always()
        with:
          name: report
          path: report
          overwrite: true
