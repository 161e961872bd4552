"""Every output tensor, decided before any data moves. It knows no source format."""
