"""Jacobians that are held as matrices on the host, whichever source computes them.

blocks.py       One block of a Jacobian: an array, a sparse matrix or an operator.
points.py       The key under which a point's Jacobian is kept.
factors.py      Solves with a Jacobian, by LU factors that are kept.
solve_call.py   The call of such a solve, for `implicit`.
colouring.py    Groups the columns of a sparse matrix that share no row.
detection.py    Finds the pattern of a function's Jacobian.
"""
