"""Google's ELECTRA."""
