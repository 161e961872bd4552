"""Hypothesis as every property test uses it: the same examples each time, and no state on disk."""

from hypothesis import HealthCheck, settings


def examples(count):
    return settings(
        max_examples=count,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=[HealthCheck.too_slow],
    )
