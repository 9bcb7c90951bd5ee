"""Run the benchmarks and print one table."""

import argparse
import os
import platform
from importlib.metadata import version
from pathlib import Path

from benchmarks import TOPICS
from benchmarks.harness.earlier_commit import EarlierCommit
from benchmarks.harness.measure import Settings, measure
from benchmarks.harness.table import format_table


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("topics", nargs="*", help=f"any of {', '.join(TOPICS)}; by default, all")
    parser.add_argument("--peer", metavar="PYTHON", help="a Python that has PyPI's jaxbind 1.3.1")
    parser.add_argument("--rounds", type=int, default=20, help="samples of each contender")
    parser.add_argument("--plots", type=Path, metavar="FOLDER", help="draw the docs' plots there")
    parser.add_argument(
        "--only", default="", metavar="TEXT", help="the works with this in the title"
    )
    parser.add_argument(
        "--against", metavar="COMMIT", help="let that commit of jaxbind compete too"
    )
    parser.add_argument(
        "--instructions", action="store_true", help="count those of the small calls, with Valgrind"
    )
    args = parser.parse_args()
    if unknown := set(args.topics) - set(TOPICS):
        parser.error(f"no topic {', '.join(sorted(unknown))}; there are {', '.join(TOPICS)}")
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")

    topics = args.topics or TOPICS
    earlier = EarlierCommit(args.against) if args.against else None
    os.environ["JAXBIND_BENCH_ROUNDS"] = str(args.rounds)  # for the workers: see `is_trial`
    settings = Settings(args.rounds, args.peer, earlier, args.instructions, args.only)
    results = [result for topic in topics for result in measure(topic, settings)]
    print(
        f"\nBest of {args.rounds} interleaved samples. jax {version('jax')}, "
        f"Python {platform.python_version()}, {os.cpu_count()} cores, {platform.machine()}.\n"
    )
    print(format_table(results))
    if args.plots:
        # This imports a topic, whose list of works depends on the variable that is set above.
        from benchmarks.plots import save_plots

        save_plots(results, args.plots)


if __name__ == "__main__":
    main()
