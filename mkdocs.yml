site_name: idaes-tnn
site_dir: build/site
theme: readthedocs
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
hooks:
  - .ci/pages.py
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options: {warn_missing_types: false}
            inherited_members: true
            show_bases: false
            show_root_heading: true
            show_source: false
nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - How-to:
      - choosing.md
      - importing.md
      - forecasters.md
      - onnx.md
      - scikit-learn.md
      - data.md
      - training.md
      - certifiable.md
      - validation.md
      - intervals.md
      - domains.md
      - refinement.md
      - suggesting.md
      - unit.md
      - dynamics.md
      - control.md
      - case-studies.md
  - Reference:
      - api.md
      - docstrings.md
      - command-line.md
      - blocks.md
      - certificates.md
      - equations.md
      - file-format.md
      - limits.md
      - benchmarks.md
  - Explanation:
      - architecture.md
      - bounds.md
      - tape.md
  - contributing.md
