name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  all-checks:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - name: Install software rendering
        run: sudo apt-get update && sudo apt-get install --yes libegl1 libgl1-mesa-dri libosmesa6
      - run: .ci/run

  # What differs from system to system: native code, threads, files and processes.
  systems:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04-arm, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: astral-sh/setup-uv@v8.3.1
        with:
          python-version: "3.15"
          activate-environment: true
      - run: uv pip install --constraint constraints.txt . pytest pytest-xdist
      - run: python -m pytest tests/test_{compiler,threads,machine,files}.py
      - run: python -m pytest tests/test_sweeps.py -k "not killed_process"
      - name: Train, resume and evaluate
        working-directory: ${{ runner.temp }}
        run: |
          minidreamer train Hopper-v5 --steps 400 --out run
          minidreamer resume run --steps 500
          minidreamer evaluate run --episodes 2
          minidreamer bench default
