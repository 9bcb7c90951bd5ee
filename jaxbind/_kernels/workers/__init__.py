"""Runs an op's rows on other processes, or on the user's executor.

`PooledCode` gets a whole call and makes a `Batch` of it. A `Pool` sends its rows out in `Task`s.
A worker builds the op's ordinary kernel from the task's `Job`, and runs it row by row.
"""
