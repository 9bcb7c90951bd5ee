"""What every layer needs: array types, static values, errors, and JAX's differences."""
