"""Turning measurements into the table of docs/performance.md."""

from workloads import WORKLOADS

BASELINES = ("cp", "plain copy")
HEADINGS = ["Workload", "Baseline", "lightconv", "Ratio", "Memory", "Usual script"]


def lines(results):
    """`results` has, for each workload, the runs of each contender."""
    rows = [_row(name, results[name]) for name in WORKLOADS if name in results]
    has_other = any(len(row) > len(HEADINGS) for row in rows)
    headings = HEADINGS + ["Other version"] * has_other
    yield f"| {' | '.join(headings)} |"
    yield "|---|" + "--:|" * (len(headings) - 1)
    for row in rows:
        yield f"| {' | '.join(row)} |"


def _row(name, runs):
    baseline = min(_best(runs[contender]) for contender in BASELINES)
    ours = _best(runs["lightconv"])
    row = [
        WORKLOADS[name].title,
        f"{baseline:.2f} s",
        f"{ours:.2f} s",
        f"{ours / baseline:.1f}",
        _peak(runs["lightconv"]),
        f"{_best(runs['peer']):.1f} s, {_peak(runs['peer'])}" if "peer" in runs else "",
    ]
    if "other" in runs:
        row.append(f"{_best(runs['other']):.2f} s, {_peak(runs['other'])}")
    return row


def _best(runs):
    return min(run["seconds"] for run in runs)


def _peak(runs):
    return f"{max(run['peak_mib'] for run in runs):,.0f} MiB"
