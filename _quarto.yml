project:
  type: book
  output-dir: _book
  resources: [katex/fonts/, katex/LICENSE]
  post-render: node ../.ci/render_maths.js

book:
  title: MetaFood
  subtitle: Name the dish in a photo, for any cuisine, with no training
  search: true
  sidebar:
    collapse-level: 1
  # A chapter comes after those that it needs. Every other notebook goes into the appendix by itself.
  chapters:
    - index.ipynb
    - part: "Guides"
      chapters:
        - guides/install.ipynb
        - guides/photos.ipynb
        - guides/label-lists.ipynb
        - guides/datasets.ipynb
        - guides/reports.ipynb
        - guides/own-method.ipynb
        - guides/review.ipynb
        - guides/study.ipynb
        - guides/few-shot.ipynb
        - guides/lexicon.ipynb
        - guides/programs.ipynb
        - guides/scale.ipynb
    - part: "Background"
      chapters:
        - primer.ipynb
        - notation.ipynb
    - part: "MetaFood: the words"
      chapters:
        - scoring.ipynb
        - knowledge/names.ipynb
        - knowledge/variants.ipynb
        - knowledge/foodkb.ipynb
        - textbank.ipynb
        - pooling.ipynb
        - ensembles.ipynb
    - part: "Measuring"
      chapters:
        - metrics/accuracy.ipynb
        - metrics/calibration.ipynb
        - metrics/selective.ipynb
        - metrics/intervals.ipynb
        - metrics/regimes.ipynb
        - metrics/meals.ipynb
    - part: "MetaFood: the batch"
      chapters:
        - refine/prior.ipynb
        - refine/neighbours.ipynb
        - refine/graph.ipynb
        - refine/diffusion.ipynb
        - refine/prototypes.ipynb
        - refine/alignment.ipynb
        - refine/pipelines.ipynb
    - part: "IOTA"
      chapters:
        - transport/inverse.ipynb
        - transport/sinkhorn.ipynb
        - transport/thresholds.ipynb
        - transport/fitting.ipynb
        - transport/iota.ipynb
    - part: "Beyond the papers"
      chapters:
        - knowledge/matching.ipynb
        - classes/descriptions.ipynb
        - classes/hierarchy.ipynb
        - auto/cuisines.ipynb
        - auto/reference.ipynb
        - auto/mixture.ipynb
        - auto/examples.ipynb
        - auto/confidence.ipynb
        - auto/unknown.ipynb
        - auto/model.ipynb
        - auto/evidence.ipynb
        - meals/maps.ipynb
        - meals/regions.ipynb
    - part: "Results"
      chapters:
        - results/accuracy.ipynb
        - results/reproduction.ipynb
        - results/performance.ipynb
        - results/limits.ipynb
    - part: "Reference"
      chapters:
        - api.ipynb
        - reference.ipynb
        - results/equations.ipynb
        - architecture.ipynb
  appendices:
    - source.md

format:
  html:
    theme: [cosmo, theme.scss]
    mainfont: system-ui, sans-serif
    number-sections: false
    toc: true
    toc-depth: 3
    grid:
      sidebar-width: 230px
      body-width: 950px
      margin-width: 150px
    code-overflow: wrap
    tbl-colwidths: false
    css: [katex/katex.min.css, book.css]
    filters: [book.lua]
