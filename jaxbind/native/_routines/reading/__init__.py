"""Asks the compilers what a routine's parameters are."""
