"""`autodiff="enzyme"`: derivatives that Enzyme generates from a routine's source.

bitcode.py compiles the source into one LLVM module. externals.py replaces the calls that have no
source, global_variables.py gives the module its own globals, workarounds.py avoids Enzyme's known
bugs, and screening.py refuses what is left. wheel.py runs Enzyme on the module, in another process.
generation.py links the result with the kernels of kernel.py into a library, which the build cache
keeps. library_state.py tells that library what the routine's globals hold.

support/check.c tests every reverse pass against a forward pass. verification.py tests forward mode
against differences, at the first point where it is called. Before that, trial_run.py runs the
derivative there in another process, in case it crashes or hangs.
"""
