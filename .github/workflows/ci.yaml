name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.13"]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
          cache: pip
      - run: pip install --constraint constraints.txt --editable '.[dev]'
      - run: ruff check && ruff format --check && mypy && lint-imports && python tools/import_circles.py
      - run: pytest

  libraries:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      - run: .ci/libraries

  e2e:
    runs-on: ubuntu-latest
    timeout-minutes: 35
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # the last release is built from the history
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11" # the image's, as a client sends its functions as bytecode
          cache: pip
      - uses: azure/setup-helm@v4
      - uses: helm/kind-action@v1
        with:
          install_only: true
      - run: pip install --constraint constraints.txt --editable '.[dev]'
      - run: .ci/e2e
