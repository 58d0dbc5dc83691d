"""All that a fit and a posterior hold."""
