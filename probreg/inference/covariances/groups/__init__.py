"""The sandwiches of fits with absorbed or random effects."""
