"""Google's ALBERT."""
