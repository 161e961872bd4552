"""Keras files, and HDF5 files of any other kind."""
