"""Small decoders that both recognising a file and reading it need."""
