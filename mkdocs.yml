site_name: icljax
site_description: In-context learning research in JAX
docs_dir: .  # The README is the first page.
site_dir: site
use_directory_urls: false  # The built site also works from a folder.
exclude_docs: |
  /*
  !/README.md
  !/CHANGELOG.md
  !/CONTRIBUTING.md
  !/docs/
  !/notebooks/
  !/assets/
  !/search/
  *.py
  *.pyc
  *.npz
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
plugins: [search, same-dir]
theme:
  name: material
  font: false
  features: [navigation.sections, navigation.footer, content.code.copy]
extra_css: [docs/site.css]
markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}
nav:
  - Home: README.md
  - docs/tutorial.md
  - How to:
      - docs/guides/training.md
      - docs/guides/tasks.md
      - docs/guides/scoring.md
      - docs/guides/running.md
      - docs/guides/comparing.md
      - docs/guides/verdicts.md
      - docs/guides/extending.md
      - docs/guides/data.md
      - docs/guides/inside.md
      - docs/guides/tokens.md
      - docs/guides/language.md
      - docs/guides/tables.md
      - docs/guides/images.md
      - docs/guides/devices.md
      - docs/guides/garg.md
  - The papers:
      - docs/results.md
      - docs/papers/meta-learners.md
      - docs/papers/architectures.md
      - docs/papers/ledger.md
      - docs/papers/departures.md
      - docs/papers/beyond.md
  - Reference:
      - docs/reference/api.md
      - docs/reference/tasks.md
      - docs/reference/models.md
      - docs/reference/training.md
      - docs/reference/experiments.md
      - docs/reference/storage.md
      - docs/reference/kernels.md
      - docs/reference/performance.md
      - docs/reference/architecture.md
      - CHANGELOG.md
      - CONTRIBUTING.md
