"""`Differences(sparsity=)`: the columns of the Jacobian that share no row move in the same call.

kernel.py           The kernels of products and solves.
products.py         The products, and their errors.
kept.py             The Jacobians that the kernels share.
pattern.py          The user's pattern, and its colouring for the columns that are wanted.
jacobian.py         The Jacobian at one point, whose columns are found when they are first needed.
entries.py          Finds their entries, by the steps below.
first_pass.py       Four probes for each colour, which settle the columns that are smooth.
column_search.py    The usual search for a step, for each of the other columns.
missing_entries.py  Tests that the pattern covers the Jacobian.
"""
