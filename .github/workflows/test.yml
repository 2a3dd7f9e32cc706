name: Test
on:
  pull_request:
  push:
    branches: [main]
permissions:
  contents: read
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
      - run: .ci/run
