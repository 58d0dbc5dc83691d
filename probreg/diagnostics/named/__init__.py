"""The textbook tests, as `diagnose().table` lists them."""
