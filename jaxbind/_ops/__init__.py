"""The public ways to make an op. Each turns its arguments into a definition and forms."""
