"""The rows of a forecast: each unit's past, and the times to come."""
