# This needs GitHub Pages turned on: Settings > Pages > Source > GitHub Actions.
name: Publish the book
on:
  push:
    branches: [main]
permissions:
  contents: read
  pages: write
  id-token: write
concurrency: pages
jobs:
  publish:
    runs-on: ubuntu-latest
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      - uses: quarto-dev/quarto-actions/setup@v2
      - run: python -m venv .venv && .venv/bin/pip install torch torchvision --index-url https://download.pytorch.org/whl/cpu
      - run: make book
      - uses: actions/upload-pages-artifact@v3
        with:
          path: _book
      - id: deploy
        uses: actions/deploy-pages@v4
