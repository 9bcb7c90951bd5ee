"""The kinds of code that are Python: how functions get their arrays and return results."""
