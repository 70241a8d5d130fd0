# The same tools, in the same versions, as CI.
repos:
  - repo: local
    hooks:
      - id: lint
        name: ruff, mypy and import-linter
        entry: make lint
        language: system
        types_or: [python, jupyter, toml]
        pass_filenames: false
