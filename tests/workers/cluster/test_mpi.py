"""`mpi4py.futures` under `mpiexec`, on this machine."""

import os
import subprocess
import sys
from pathlib import Path

from support.pages import ROOT
from support.requirements import require

import jaxbind

SCRIPT = """
import time
import jax, numpy as np, jaxbind

import support.workers
from mpi4py.futures import MPIPoolExecutor
from support.workers import assert_same_bits, square_command, transformed, wave_op

def rank(x, table):
    from mpi4py import MPI
    time.sleep(0.05)
    return MPI.COMM_WORLD.rank + table[-1] * (1 / int(x))

if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    with MPIPoolExecutor() as executor:
        assert_same_bits(transformed(wave_op(workers=executor)), transformed(wave_op()))
        squares = jax.vmap(jaxbind.bind(square_command(), workers=executor))(np.arange(8.0))
        assert_same_bits(squares, np.arange(8.0) ** 2)
        support.workers.SCALE = 3.0
        assert jaxbind.bind(support.workers.scaled, workers=executor)(2.0) == 6
        op = jaxbind.bind(rank, workers=executor, on_error="nan")
        ranks = jax.vmap(op, (0, None))(np.arange(16.0), np.zeros(1 << 18)).block_until_ready()
    print(ranks[0], sorted(set(ranks[1:].tolist())))
"""

# Shared memory between the ranks, and loopback for the launcher.
OPEN_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "^tcp,openib,ofi,uct",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_mpi_yield_when_idle": "1",
}


def test_rows_run_on_the_other_ranks(tmp_path):
    require("mpiexec")
    require("mpi4py")
    (tmp_path / "fit.py").write_text(SCRIPT)
    path = os.pathsep.join(map(str, [Path(jaxbind.__file__).parents[1], ROOT / "tests"]))
    launch = ["mpiexec", "--oversubscribe", "--timeout", "120", "-n", "3"]
    done = subprocess.run(
        [*launch, sys.executable, "-m", "mpi4py.futures", "fit.py"],
        env={**os.environ, **OPEN_MPI, "PYTHONPATH": path},
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=False,
    )
    assert (done.returncode, done.stdout) == (0, "nan [1.0, 2.0]\n"), done.stderr
    assert "FailedCallWarning" in done.stderr
