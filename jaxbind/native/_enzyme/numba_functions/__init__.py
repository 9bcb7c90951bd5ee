"""`autodiff="enzyme"` for a function of `jaxbind.native.numba`.

primal.py writes a Python function of raw pointers that calls the user's. internals.py has Numba
lower that to LLVM IR, and internals.c defines what this IR expects of Numba's runtime. No other
file knows Numba's internals. bitcode.py makes a module for Enzyme of the two, and from there the
steps are those of a routine. kernel.py and derivative.py add what differs: Numba compiles a
function anew for each set of dtypes and ranks, so dispatch.c picks the derivative for each call.
"""
