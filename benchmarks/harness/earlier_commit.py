"""Adds jaxbind as it was at an earlier commit to each work, as one more contender."""

import dataclasses
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.harness.work import OURS, Target, Work

_ROOT = Path(__file__).parents[2]
_SLOWDOWN = 1.1  # the most that a work may have slowed


class EarlierCommit:
    """Builds the commit once, into build/commits. It runs with this environment's JAX."""

    def __init__(self, revision: str) -> None:
        found = subprocess.run(
            ["git", "rev-parse", "--verify", "--short", "--end-of-options", f"{revision}^0"],
            cwd=_ROOT,
            stdout=subprocess.PIPE,
            text=True,
        )
        if found.returncode:
            raise SystemExit(f"There is no commit {revision}.")
        self.name = found.stdout.strip()
        self._site = _ROOT / "build" / "commits" / self.name
        if not self._site.exists():
            self._install()

    def _install(self) -> None:
        self._site.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._site.parent) as folder:
            archive, site = Path(folder, "source.tar"), Path(folder, "site")
            subprocess.run(["git", "archive", "-o", archive, self.name], cwd=_ROOT, check=True)
            pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps"]
            subprocess.run([*pip, "--target", site, archive], check=True)
            site.rename(self._site)  # only now, so that a build that was interrupted is not used

    def added_to(self, work: Work) -> Work:
        if (ours := work.contenders.get(OURS)) is None:
            return work
        earlier = dataclasses.replace(ours, env={**ours.env, "PYTHONPATH": str(self._site)})
        target = Target(_SLOWDOWN, "count" if work.counts else "time", self.name)
        return dataclasses.replace(
            work,
            contenders={**work.contenders, self.name: earlier},
            targets=[*work.targets, target],
        )
