"""Benchmarks. `make bench` runs them all; `python -m benchmarks --help` shows the options.

Each topic is one module with a list `WORKS` of `benchmarks.harness.Work`, and is named in `TOPICS`.
JAXbind 1.3.1 imports them too, so they must use what only we offer inside their functions.
"""

TOPICS = [
    "engine",
    "function_api",
    "everyday",
    "sources",
    "implicit",
    "differences",
    "sparse",
    "native",
    "routines",
    "projects",
    "enzyme",
    "numba_enzyme",
    "gradient_cost",
    "scaling",
    "gpu",
    "contrib",
    "runtime",
    "simulation",
    "workers",
]
