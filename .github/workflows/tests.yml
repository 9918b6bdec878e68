name: tests

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 3 * * 1"

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, windows-latest, macos-latest]
        python: ["3.10", "3.13"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    env:
      AWS_EC2_METADATA_DISABLED: "true"
    steps:
      - run: git config --global core.autocrlf false  # fixtures are checked byte for byte
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: python bootstrap.py doctor
      - run: python bootstrap.py test

  lint:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: python bootstrap.py --version
        env:  # the release that the type hints are checked against
          PLAYFLEET_TORCH: torch==2.13.0 --index-url https://download.pytorch.org/whl/cpu
      - run: echo "$PWD/.venv/bin" >>"$GITHUB_PATH"
      - run: python -m pip install --editable ".[cluster,lint]"
      - run: ruff check . && ruff format --check . && lint-imports
      - run: for system in linux win32 darwin; do mypy --platform "$system"; done

  # Ray and torch have no upper bound, and their private APIs may change in any release.
  versions:
    if: github.event_name == 'schedule'
    strategy:
      fail-fast: false
      matrix:
        include:
          - { resolution: lowest-direct, python: "3.10" }
          - { resolution: highest, python: "3.13" }
    runs-on: ubuntu-latest
    timeout-minutes: 90
    env:
      AWS_EC2_METADATA_DISABLED: "true"
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: python -m pip install uv
      - run: >-
          uv pip install --system --torch-backend cpu --resolution ${{ matrix.resolution }}
          --editable ".[cluster,test]"
      - run: python -m pytest -n 2 --dist worksteal -m "not hosts"
