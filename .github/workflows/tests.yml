# This workflow has not run yet, and samescale has so far been tested on Linux only.
name: tests

on: [push, pull_request]

permissions:
  contents: read

jobs:
  check:
    name: ${{ matrix.job }} on ${{ matrix.os }}, Python ${{ matrix.python }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        include:
          - { job: lint, os: ubuntu-latest, python: "3.14" }
          - { job: docs, os: ubuntu-latest, python: "3.14" }
          - { job: coverage, os: ubuntu-latest, python: "3.14" }
          - { job: test, os: ubuntu-latest, python: "3.15" }
          - { job: test, os: macos-latest, python: "3.14" }
          - { job: test, os: windows-latest, python: "3.14" }
    steps:
      # Some tests compare files byte for byte.
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: ${{ matrix.python }}
      - run: python dev.py pyodide
        if: (matrix.job == 'test' || matrix.job == 'coverage') && matrix.os == 'ubuntu-latest'
        env:
          SAMESCALE_PYTHON: python
      - run: python dev.py ${{ matrix.job }}
        env:
          SAMESCALE_PYTHON: python  # The interpreter of the matrix overrides .python-version.
