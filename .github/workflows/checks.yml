name: checks

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ${{ matrix.system }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        include:
          - { system: ubuntu-latest, python: "3.11", command: .ci/run }
          - { system: ubuntu-latest, python: "3.12", command: .ci/run }
          - { system: ubuntu-latest, python: "3.13", command: .ci/run }
          - { system: macos-latest, python: "3.13", command: make test }
    env:
      NEWER_PYTHON: ""  # each Python has a job of its own
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
          cache: pip
      - run: ${{ matrix.command }}
