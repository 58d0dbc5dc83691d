"""Whether residuals follow those before them."""
