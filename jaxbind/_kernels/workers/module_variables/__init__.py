"""Gives a worker's copy of the user's modules the values that they have in the parent.

A function of a module is pickled by its name, and a worker imports the module afresh. So it would
miss `mysim.DT = 0.1`. For each call, `search.py` finds the variables that the job's code can
reach. In the worker, `adoption.py` assigns those that differ, or raises an error that names one.
"""
