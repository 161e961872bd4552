"""Google's BERT."""
