"""Run the benchmarks and print one table."""

import argparse
import os
import platform
from importlib.metadata import version
from pathlib import Path

from benchmarks import TOPICS
from benchmarks.harness.measure import measure
from benchmarks.harness.plot import save_plot
from benchmarks.harness.table import format_table


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("topics", nargs="*", help=f"any of {', '.join(TOPICS)}; by default, all")
    parser.add_argument("--peer", metavar="PYTHON", help="a Python that has PyPI's jaxbind 1.3.1")
    parser.add_argument("--rounds", type=int, default=20, help="samples of each contender")
    parser.add_argument("--plot", type=Path, metavar="SVG", help="draw the comparison there")
    args = parser.parse_args()
    if unknown := set(args.topics) - set(TOPICS):
        parser.error(f"no topic {', '.join(sorted(unknown))}; there are {', '.join(TOPICS)}")
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")

    topics = args.topics or TOPICS
    results = [result for topic in topics for result in measure(topic, args.rounds, args.peer)]
    print(
        f"\nBest of {args.rounds} interleaved samples. jax {version('jax')}, "
        f"Python {platform.python_version()}, {os.cpu_count()} cores, {platform.machine()}.\n"
    )
    print(format_table(results))
    if args.plot:
        save_plot(results, args.plot)


if __name__ == "__main__":
    main()
