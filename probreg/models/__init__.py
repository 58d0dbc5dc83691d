"""The results that users hold. They delegate: no statistics are computed here."""
