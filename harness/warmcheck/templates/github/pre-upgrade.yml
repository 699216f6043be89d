# Runs every case on two vLLM builds, on every kind of GPU, and ends in one verdict. SAFE and APPROVED are green.
# It takes the same repository variables and runners as the nightly workflow.
name: vLLM pre-upgrade

on:
  workflow_dispatch:
    inputs:
      old:
        description: "The build in use: an engine's or a variant's name, a version, a URL, image:REFERENCE or wheel:REQUIREMENT"
        required: true
      new:
        description: The candidate, in the same forms
        required: true

permissions:
  contents: read

env:
  WARMCHECK_SUITE: "cases"
  # As variables, the inputs stay text whatever they hold.
  OLD: ${{ inputs.old }}
  NEW: ${{ inputs.new }}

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
      - name: List the runners and pin both builds
        id: list
        env:
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
          RUNNERS: ${{ vars.WARMCHECK_RUNNERS }}
        run: |
          warmcheck list --engine="$OLD" --write-pins pins.json > /dev/null
          matrix=$(warmcheck list --engine="$NEW" --matrix="$RUNNERS" --write-pins pins.json)
          echo "matrix=$matrix" >> "$GITHUB_OUTPUT"
      - uses: actions/upload-artifact@v6
        with:
          name: pins
          path: pins.json
          overwrite: true

  compare:
    name: Compare on ${{ matrix.label }}
    needs: plan
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    runs-on: [self-hosted, "${{ matrix.label }}"]
    timeout-minutes: 600
    # The verdict decides, so that an approval can turn the run green with no new boot.
    continue-on-error: true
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
      - name: Compare the builds
        env:
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
          REQUIRE_GPU: ${{ matrix.gpu && 'yes' || '' }}
        run: exec warmcheck compare --fail-on changed --pins pins.json --out results ${REQUIRE_GPU:+--require-gpu} -- "$OLD" "$NEW"
      - uses: actions/upload-artifact@v6
        if: always()
        with:
          name: comparison-${{ matrix.label }}
          path: results
          overwrite: true

  # GitHub lets a job wait a whole day for its runner, and the verdict would wait with it.
  deadline:
    needs: plan
    runs-on: ubuntu-latest
    continue-on-error: true
    # A hosted job ends after 6 hours and a comparison may take 10, so a second job takes over.
    strategy:
      max-parallel: 1
      matrix:
        shift: [1, 2]
    permissions:
      actions: write
    steps:
      - name: Give up on runners that never come
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
          PATIENCE_SECONDS: 10800
        run: |
          while ((SECONDS < 21000)) && sleep 60; do
            states=$(gh run view "$GITHUB_RUN_ID" --json jobs \
              --jq '.jobs[] | select(.name | startswith("Compare on ")) | .status') || continue
            if [[ $states != *queued* ]]; then
              exit
            elif [[ $states != *in_progress* ]] && ((SECONDS >= PATIENCE_SECONDS)); then
              exec gh run cancel "$GITHUB_RUN_ID"
            fi
          done

  verdict:
    needs: [plan, compare]
    if: always() && needs.plan.result == 'success'
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      # With `ref`, a re-run gets the branch as it is now, and so the approvals that were added since.
      - uses: actions/checkout@v6
        with:
          ref: ${{ github.ref }}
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
        continue-on-error: true
        with:
          pattern: comparison-*
          path: artifacts
      - name: Merge the comparisons
        env:
          REQUIRE: ${{ join(fromJSON(needs.plan.outputs.matrix).include.*.require, ',') }}
        run: warmcheck report artifacts --out ticket ${REQUIRE:+--require "$REQUIRE"}
      - name: Write the job summary
        if: always()
        run: |
          cat ticket/summary.md >> "$GITHUB_STEP_SUMMARY"
          if grep --quiet --line-regexp '### To approve' ticket/summary.md; then
            cat >> "$GITHUB_STEP_SUMMARY" <<EOF

          ### To approve this run

          1. In a checkout, run \`gh run download $GITHUB_RUN_ID --pattern 'comparison-*' --dir artifacts\`.
          2. Run the \`warmcheck approve\` command above.
          3. Bring \`$WARMCHECK_SUITE/warmcheck-approvals.toml\` into this branch, as with a pull request.
          4. Re-run the job \`verdict\`. Nothing boots again.
          EOF
          fi
      - uses: actions/upload-artifact@v6
        if: always()
        with:
          name: ticket
          path: ticket
          overwrite: true
