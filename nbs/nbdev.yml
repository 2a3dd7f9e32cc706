project:
  output-dir: _book

website:
  title: "metafood-nb"
  site-url: "/"
  description: "Name the dish in a photo, for any cuisine, with a frozen vision-language model and no training."
  repo-branch: main
  repo-url: ""

format-links:
  - html
  - format: commonmark
    text: Markdown
