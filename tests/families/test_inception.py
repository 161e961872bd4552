"""Inception-v4's batch norms, which Slim trains without a scale."""

from support import manifests
from support.arrays import assert_same, values


def test_a_stored_gamma_replaces_only_its_own_ones(checkpoint, convert):
    case = manifests.cases()["inception-v4/slim"]
    gamma = values(5)
    source = checkpoint(case.sources() | {"InceptionV4/Conv2d_2a_3x3/BatchNorm/gamma": gamma})
    assert_same(convert(source), case.targets() | {"features.1.bn.weight": gamma})
