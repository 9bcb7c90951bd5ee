"""What runs in a call: the kinds of code, and how a compiled program finds them."""
