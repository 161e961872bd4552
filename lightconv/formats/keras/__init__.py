"""The formats `hdf5` and `keras`: Keras's files, and HDF5 files of any other kind.

finding.py says which files make up a model, and containers.py opens them. hdf5.py lists datasets.
legacy.py and positional.py give each its role, from the layers that config.py finds, and
recording.py puts that into the catalog.
"""

from lightconv.formats.keras.finding import HDF5, INDEX, KERAS

__all__ = ["HDF5", "INDEX", "KERAS"]
