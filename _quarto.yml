project:
  type: book
  output-dir: _book
  resources: [fonts/]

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
        - guides/photos.ipynb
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
        - auto/unknown.ipynb
        - auto/reference.ipynb
        - auto/model.ipynb
        - auto/evidence.ipynb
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
        - inputs/options.ipynb
        - cli/arguments.ipynb
        - recognition/recognizer.ipynb
        - views/predictions.ipynb
        - methods.ipynb
        - evaluation.ipynb
        - reports/runner.ipynb
        - reports/parameters.ipynb
        - encoders/backbones.ipynb
        - encoders/embeddings.ipynb
        - encoders/files.ipynb
        - recognition/saving.ipynb
        - encoders/sample.ipynb
        - settings.ipynb
    - part: "Reference: inputs"
      chapters:
        - inputs/photos.ipynb
        - inputs/decoding.ipynb
        - inputs/repairs.ipynb
        - inputs/tables.ipynb
        - inputs/menus.ipynb
        - inputs/label_files.ipynb
        - inputs/labels.ipynb
        - inputs/labelled.ipynb
        - inputs/meals.ipynb
        - inputs/hub.ipynb
        - inputs/hub_datasets.ipynb
        - inputs/datasets.ipynb
        - encoders/sources.ipynb
        - arrays.ipynb
        - search.ipynb
    - part: "Reference: knowledge"
      chapters:
        - knowledge/lexicon.ipynb
        - knowledge/index.ipynb
        - knowledge/words.ipynb
        - knowledge/search.ipynb
        - knowledge/qualifiers.ipynb
        - knowledge/relatives.ipynb
        - knowledge/foodkb_files.ipynb
        - classes/vocabulary.ipynb
        - classes/classes.ipynb
        - classes/background.ipynb
        - classes/maker.ipynb
    - part: "Reference: encoding"
      chapters:
        - encoders/encoder.ipynb
        - encoders/cache.ipynb
        - encoders/hardware.ipynb
        - encoders/preprocessing.ipynb
        - encoders/towers.ipynb
        - encoders/converted.ipynb
        - encoders/quantising.ipynb
        - encoders/tokens.ipynb
        - encoders/windows.ipynb
        - encoders/cluster.ipynb
    - part: "Reference: outputs"
      chapters:
        - recognition/answering.ipynb
        - recognition/label_list.ipynb
        - recognition/support.ipynb
        - recognition/review.ipynb
        - recognition/table.ipynb
        - recognition/experiment.ipynb
        - metrics/summary.ipynb
        - corrections/table.ipynb
        - corrections/cells.ipynb
        - corrections/finding.ipynb
        - views/counts.ipynb
        - views/export.ipynb
        - views/tables.ipynb
        - views/teaching.ipynb
        - views/page.ipynb
        - views/thumbnails.ipynb
        - views/gallery.ipynb
        - views/plots.ipynb
        - views/plots_svg.ipynb
        - reports/study.ipynb
        - reports/section.ipynb
        - reports/results.ipynb
        - reports/knowledge.ipynb
        - reports/transport.ipynb
        - reports/reliability.ipynb
        - reports/diagnosis.ipynb
        - reports/mistakes.ipynb
        - reports/record.ipynb
        - reports/files.ipynb
        - reports/comparison.ipynb
        - cli/commands.ipynb
        - cli/classify.ipynb
        - atomic.ipynb
        - errors.ipynb

format:
  html:
    theme: cosmo
    mainfont: system-ui, sans-serif
    html-math-method: mathml
    number-sections: false
    toc: true
    toc-depth: 3
    grid:
      sidebar-width: 230px
      body-width: 950px
      margin-width: 150px
    code-overflow: wrap
    tbl-colwidths: false
    css: book.css
    filters: [book.lua]
