PYTHON ?= python3
PORT ?= 8000
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)
# conda-forge's Quarto, which .ci/install-tools fetches, runs only inside its environment.
WITH_QUARTO := $(if $(wildcard .tools/quarto),micromamba run --prefix $(CURDIR)/.tools/quarto)

.PHONY: demo test lint export check-export book serve vocabulary sample

demo: .venv/installed
	$(BIN)/metafood demo

test: .venv/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/nbdev-test --n-workers 2
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

# Everything in metafood_nb/ that has a source elsewhere.
export: .venv/installed-dev
	find metafood_nb -name '*.py' -delete
	rm -rf metafood_nb/data/reports
	$(BIN)/nbdev-clean
	$(BIN)/nbdev-export
	cp settings.ini metafood_nb/data/
	cp -r nbs/reports/_templates metafood_nb/data/reports
	$(BIN)/python .ci/write_interface.py

check-export: export
	@git status --short
	@test -z "$$(git status --porcelain)" || { echo 'Run `make export` and commit the result.'; exit 1; }

book: .venv/installed-dev .tools/katex
	rm -rf _proc _book
	$(BIN)/python .ci/stage_book.py
	cp -r .tools/katex _proc/
	cd _proc && $(WITH_QUARTO) quarto render --log-level warning
	mv _proc/_book _book
	$(BIN)/python .ci/check_book.py _book

# The book's search needs a server. This one answers your own machine alone.
serve: | _book
	$(BIN)/python -m http.server $(PORT) --bind 127.0.0.1 --directory _book

_book:
	$(MAKE) book

# KaTeX typesets the book's formulas. Its fonts and its MIT licence go into the book.
.tools/katex:
	mkdir -p $@.partial
	cd $@.partial && npm pack --silent katex@0.19.6 && tar xzf *.tgz \
		&& mv package/LICENSE package/dist/fonts package/dist/katex.min.* . && rm -r package *.tgz
	mv $@.partial $@

vocabulary: .venv/installed
	$(BIN)/python benchmarks/rebuild.py vocabulary

sample: .venv/installed
	$(BIN)/python benchmarks/rebuild.py sample $(PHOTOS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@ .venv/installed
