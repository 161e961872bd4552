"""ConvBERT, which is ELECTRA with convolutions in place of half its heads."""
