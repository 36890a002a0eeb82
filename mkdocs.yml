site_name: shiftrl
theme:
  name: readthedocs
  highlightjs: false
use_directory_urls: false
validation:
  anchors: warn
  omitted_files: warn

nav:
  - index.md
  - first-run.md
  - Guides:
      - explain.md
      - fit.md
      - running.md
      - pixels.md
      - lifelong.md
      - experiments.md
  - Background:
      - methods.md
      - results.md
      - architecture.md
  - Reference:
      - reference/api.md
      - reference/logs.md
      - reference/specs.md

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            members_order: source
            show_root_full_path: false
            show_root_heading: true
            show_source: false
