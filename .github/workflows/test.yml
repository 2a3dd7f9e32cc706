name: Test
on:
  pull_request:
  push:
    branches: [main]
  schedule:
    - cron: "17 3 * * 1" # a new PyTorch can break what no commit has touched
permissions:
  contents: read
env:
  CPU_WHEELS: https://download.pytorch.org/whl/cpu
jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      - uses: quarto-dev/quarto-actions/setup@v2
      - uses: actions/cache@v4
        with:
          path: ~/.cache/huggingface/hub
          key: siglip2-b16
      - run: python -m venv .venv && .venv/bin/pip install torch torchvision --index-url "$CPU_WHEELS"
      - run: .ci/run

  installed:
    name: ${{ matrix.versions }} versions on ${{ matrix.os }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-latest, python: "3.11", versions: oldest }
          - { os: ubuntu-latest, python: "3.13", versions: newest }
          - { os: macos-latest, python: "3.13", versions: newest }
          - { os: windows-latest, python: "3.13", versions: newest }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - uses: actions/cache@v4
        with:
          path: ~/.cache/huggingface/hub
          key: siglip2-b16-${{ runner.os }}
      - if: matrix.versions == 'oldest'
        run: python .ci/lower_bounds.py > bounds.txt
      - run: touch bounds.txt
      - if: runner.os == 'Linux' # elsewhere the usual wheels carry no CUDA
        run: python -m pip install -c <(grep ^torch bounds.txt) torch torchvision --index-url "$CPU_WHEELS"
      - run: python -m pip install -c bounds.txt ".[test]"
      - run: metafood demo
        working-directory: ${{ runner.temp }}
      # Ray and the browser are left to the first job. Without CI, a test that lacks its browser is skipped.
      - run: env -u CI python -m pytest -n 2 --dist loadfile --ignore tests/test_cluster.py
        env:
          OMP_NUM_THREADS: "1"
          PYTHONUTF8: "1"
