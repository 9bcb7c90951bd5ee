"""Matrix equations, and the matrix functions that are solved like them."""
