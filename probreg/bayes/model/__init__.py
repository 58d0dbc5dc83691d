"""What a posterior is: its priors and likelihood, in coordinates that are easy to sample."""
