"""The names and sentences that summaries and reports share."""
