"""From a user's arguments and data to rows that are ready to be fitted."""
