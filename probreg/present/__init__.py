"""Text, plots and HTML. No statistics."""
