"""What orders the rows, the step between two times, and lags."""
