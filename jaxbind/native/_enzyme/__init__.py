"""`autodiff="_enzyme"`: derivatives that Enzyme generates from a routine's source.

bitcode.py compiles the source into one LLVM module, and screening.py refuses what Enzyme is known
to get wrong. wheel.py runs Enzyme on the module, in another process. generation.py links the result
with the kernels of kernel.py into a library, which the build cache keeps. verification.py tests a
derivative at the first point where it is called. Before that, trial_run.py runs it there in another
process, in case it crashes or hangs.
"""
