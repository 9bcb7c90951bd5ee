"""The script that runs a test under `process.isolated`. It takes its file, name and parameters."""

import ast
import runpy
import sys
from pathlib import Path

if __name__ == "__main__":
    path, name, kwargs = sys.argv[1:]
    runpy.run_path(str(Path(__file__).parents[1] / "conftest.py"))
    test = runpy.run_path(path)[name].__wrapped__
    del test.__globals__["__spec__"]  # it is None, at which a traceback warns on Python 3.15
    test(**ast.literal_eval(kwargs))
