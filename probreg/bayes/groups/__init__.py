"""The posterior of random effects: their covariances by NUTS, and the rest exactly."""
