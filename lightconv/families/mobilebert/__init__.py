"""Google's MobileBERT."""
