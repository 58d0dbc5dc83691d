"""What an analyst asked of a fit, in a form that can be asked of another fit of the same data."""
