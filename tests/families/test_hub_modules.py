"""Fine-tuning through TF Hub puts a model under the scope `module/`."""

import numpy as np
from support import models
from support.arrays import assert_same, filled


def test_a_hub_module_converts_like_a_plain_bert(checkpoint, convert):
    plain = filled(models.bert() | models.masked_lm())
    expected = convert(checkpoint(plain))

    found = convert(checkpoint({f"module/{name}": array for name, array in plain.items()}))

    assert_same(found, expected)
    # This kernel is square, so only its values show that it was transposed.
    assert np.array_equal(found["bert.pooler.dense.weight"], plain["bert/pooler/dense/kernel"].T)
