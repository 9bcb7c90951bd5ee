# The tools come from .venv, so that a commit is checked exactly as CI checks it.
repos:
  - repo: local
    hooks:
      - id: lint
        name: ruff and mypy
        entry: make lint
        language: system
        types_or: [python, pyi, toml]
        pass_filenames: false
