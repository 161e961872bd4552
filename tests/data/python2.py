"""Writes the python2-*.pickle files. Run with Python 2.7 and NumPy 1.16."""

import collections

import cPickle
import numpy as np

weights = np.arange(-128, 128, dtype="f4").reshape(16, 16) / 7
blobs = collections.OrderedDict()
blobs["w"] = weights
blobs["fortran"] = np.asfortranarray(weights[:3])
blobs["caf\xe9"] = np.arange(256, dtype="u1")
blobs["absent"] = None
for protocol in range(3):
    with open("python2-%d.pickle" % protocol, "wb") as file:  # noqa: UP031
        cPickle.dump({"blobs": blobs, "cfg": "MODEL: {}\n"}, file, protocol)
