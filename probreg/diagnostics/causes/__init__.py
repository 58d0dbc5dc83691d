"""What is wrong with a fit, root cause first: rival explanations, tried on a sample in memory."""
