"""A replayed `Batch` gives the recorded result if its step's differs only by rounding."""

import numpy as np
import pytest

import msgflux as mf
import msgflux.nn as nn
from tests.support.exact import record
from tests.support.values import same

SCORES = np.array([0.7, 1e-9, np.nan], np.float32)


@pytest.mark.parametrize(
    ("recorded", "actual", "close"),
    [
        ({"score": 0.1 + 0.2, "tags": []}, {"score": 0.3, "tags": []}, True),
        (SCORES, SCORES + 1e-7, True),
        (mf.tensor(SCORES), mf.tensor(SCORES + 1e-7), True),
        (SCORES[:2].tolist(), (SCORES[:2] + 1e-7).tolist(), True),
        (SCORES, SCORES + 1e-4, False),
        (SCORES, SCORES.astype(float), False),
        (0.3, 0.3000001, False),
        (1_000_000.0, 1_000_001.0, False),
        (1, 1.0, False),
        ([0.5], [0.5, 0.5], False),
        (np.array([10**15]), np.array([10**15 + 1]), False),
    ],
)
def test_only_rounding_counts_as_close(recorded, actual, close):
    results = [recorded, actual]
    batch = nn.Batch(lambda items: [results.pop(0)], max_size=1)
    found = record(batch, "item")[0].replay(batch)
    assert not results
    assert not same(recorded, actual)
    assert same(found, recorded if close else actual)
