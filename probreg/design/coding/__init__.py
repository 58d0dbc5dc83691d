"""From terms to columns: factors, their levels and contrasts, and groupings."""
