"""`Fit`, and the results that its members give."""
