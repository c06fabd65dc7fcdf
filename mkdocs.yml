site_name: kalmanac
site_description: Kalman filters and their family, compiled from plain NumPy functions
strict: true
use_directory_urls: false  # so that the built site also opens from disk

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]

nav:
  - Start:
      - Overview: index.md
      - Tutorial: tutorial.md
      - Examples: examples.md
      - Porting: porting.md
  - Jobs:
      - GPS tracks: gps.md
      - Logs: logs.md
      - Orientation: orientation.md
      - Navigation: navigation.md
      - Tracking: tracking.md
      - Time series: series.md
      - Files: files.md
  - Your own model:
      - Models: models.md
      - Built-in parts: builtin.md
      - Filtering and smoothing: filtering.md
      - Fusing sensors: fusion.md
      - Nonlinear problems: nonlinear.md
      - Fitting and checking: noise.md
      - Methods: methods.md
  - Deploying:
      - Installing and scaling out: install.md
      - Microcontrollers: embedded.md
  - Reference:
      - API: reference.md
      - Speed: speed.md
      - Architecture: architecture.md

exclude_docs: |
  hooks.py
  __pycache__/
not_in_nav: /source/
hooks: [docs/hooks.py]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [docs/hooks.py]
            heading_level: 3
            members: false  # reference.md names the public ones
            merge_init_into_class: true
            separate_signature: true
            show_attribute_values: false
            show_bases: false
            show_if_no_docstring: true
            show_root_full_path: false
            show_root_heading: true
            show_source: false
