"""The derivatives of a nonlinear op: their forms, and one file for each source."""
