"""Predictions for new rows, on the model's scale or the response's own."""
