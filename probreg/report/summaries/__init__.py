"""What a fit, a diagnosis and a posterior print."""
