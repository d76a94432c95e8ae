# The static checks of .ci/run, from the active environment.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff-check
        entry: ruff check .
        <<: &whole_project {language: system, pass_filenames: false, always_run: true}
      - id: ruff-format
        name: ruff-format
        entry: ruff format --check .
        <<: *whole_project
      - id: lint-imports
        name: lint-imports
        entry: .ci/layers
        <<: *whole_project
      - id: mypy
        name: mypy
        entry: mypy idaes_tnn
        <<: *whole_project
      - id: mypy-examples
        name: mypy-examples
        entry: mypy flowsheets surrogates benchmarks
        <<: *whole_project
      - id: mkdocs
        name: mkdocs
        entry: mkdocs build
        <<: *whole_project
