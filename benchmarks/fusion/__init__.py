"""The ensemble-fusion report's table and figures, and our own fusions."""
