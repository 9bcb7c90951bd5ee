"""Finds which parameters and variables a routine reads and writes, in the compiler's own output.

The compiler translates each file to its intermediate code: GIMPLE for GCC, and LLVM's for clang and
flang. Their own verdicts (`modref`, `readonly`) stop at the end of a file, take `intent` on trust,
and do not tell "written" from "handed to unknown code". So flow.py follows each address itself.
"""
