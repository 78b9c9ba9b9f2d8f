# Only the schedule and maintainers start this, and only on the default branch, so no fork's code reaches the hardware.
name: Nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:
    inputs:
      seed:
        description: The seed of a night to repeat; empty for a fresh one
        type: string

permissions:
  contents: read

concurrency:
  group: nightly

jobs:
  seed:
    if: github.ref_name == github.event.repository.default_branch || github.event_name == 'schedule'
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    outputs:
      seed: ${{ steps.draw.outputs.seed }}
    steps:
      - id: draw
        env:
          GIVEN: ${{ inputs.seed }}
        run: |
          seed=${GIVEN:-$((RANDOM * 32768 + RANDOM))}
          [[ $seed =~ ^[0-9]+$ ]] || { echo "The seed must be a whole number."; exit 1; }
          echo "seed=$seed" | tee -a "$GITHUB_OUTPUT" "$GITHUB_STEP_SUMMARY"

  hardware:
    name: ${{ matrix.backend }}
    needs: seed
    # A job for a runner that is not attached would wait all day, so the repository lists those that are.
    if: vars.GOLDREF_BACKENDS != ''
    runs-on: [self-hosted, "goldref-${{ matrix.backend }}"]
    timeout-minutes: 300
    strategy:
      fail-fast: false
      matrix:
        backend: ${{ fromJSON(vars.GOLDREF_BACKENDS || '["cuda", "tpu", "metal", "vulkan"]') }}
    env:
      BACKEND: ${{ matrix.backend }}
      SEED: ${{ needs.seed.outputs.seed }}
      REPORTS: ${{ github.workspace }}/reports
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Install tox
        run: python3 -m venv .venv && .venv/bin/pip install tox && mkdir "$REPORTS"
      - name: Run the full tier
        timeout-minutes: 240
        run: >-
          .venv/bin/tox -e "$BACKEND" -- --tier=full --seed="$SEED" --curves
          --report="$REPORTS/$BACKEND.json" --report="$REPORTS/$BACKEND.xml"
      - name: Benchmark
        if: ${{ !cancelled() }}
        run: '".tox/$BACKEND/bin/goldref" bench --backend="$BACKEND" --json "$REPORTS/bench-$BACKEND.json"'
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: report-${{ matrix.backend }}
          path: reports/

  hosted:
    name: ${{ matrix.name }}
    needs: seed
    runs-on: ubuntu-24.04
    timeout-minutes: 300
    strategy:
      fail-fast: false
      matrix:
        name: [cpu, tests, adapters, score, cuda-emulated-a100, lowest, triton36, triton37, triton38, triton39]
    env:
      NAME: ${{ matrix.name }}
      SEED: ${{ needs.seed.outputs.seed }}
      REPORTS: ${{ github.workspace }}/reports
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: sudo apt-get update && sudo apt-get install -y mesa-vulkan-drivers libvulkan1 clang
      - run: pip install tox && mkdir "$REPORTS"
      - name: Run
        run: |
          case $NAME in
            cpu) tox -e cpu -- --tier=full --seed="$SEED" --report="$REPORTS/cpu.json" ;;
            cuda-*) tox -e "$NAME" -- --seed="$SEED" ;;
            tests) tox -e tests -- -m nightly ;;
            *) tox -e "$NAME" ;;
          esac
      - uses: actions/upload-artifact@v4
        if: always() && matrix.name == 'cpu'
        with:
          name: report-cpu
          path: reports/

  report:
    needs: [seed, hardware, hosted]
    if: ${{ !cancelled() && needs.seed.result == 'success' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: read
      actions: read
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install .
      - uses: actions/download-artifact@v4
        with:
          pattern: report-*
          merge-multiple: true
          path: reports
      - name: Fetch the last night's report
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          last=$(gh run list --workflow nightly.yml --status completed --limit 1 --json databaseId --jq '.[].databaseId')
          if [ -n "$last" ]; then gh run download "$last" --name nightly --dir last || echo "That run left no report."; fi
      - name: Merge, and compare with it
        run: |
          rm -f reports/bench-*.json
          baseline=()
          if [ -f last/nightly.json ]; then baseline=(--baseline last/nightly.json); fi
          status=0
          goldref report reports/*.json "${baseline[@]}" \
            --report nightly.json --report nightly.html --report nightly.md || status=$?
          cat nightly.md >> "$GITHUB_STEP_SUMMARY"
          exit $status
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: nightly
          path: nightly.*
