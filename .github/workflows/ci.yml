# Hosted runners only: this is the workflow that runs code from forks.
name: CI

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: true

jobs:
  tox:
    name: ${{ matrix.env }}
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        env: [lint, types, tests, newest, cpu, cuda-emulated, tpu-emulated, metal-emulated, vulkan-emulated]
    env:
      TOXENV: ${{ matrix.env }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.env == 'newest' && '3.14' || '3.11' }}
      - name: Install lavapipe and Clang
        if: matrix.env == 'tests' || matrix.env == 'vulkan-emulated'
        run: sudo apt-get update && sudo apt-get install -y mesa-vulkan-drivers libvulkan1 clang
      - run: pip install tox
      - run: tox

  workflows:
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: docker://rhysd/actionlint:1.7.7
