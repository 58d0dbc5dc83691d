"""What fits share whose covariance has parameters: their deviance, intervals and adjustment."""
