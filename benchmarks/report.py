"""Turning measurements into the tables and the chart of docs/performance.md."""

from statistics import median

from workloads import WORKLOADS

CHARTED = ["copy", "matrices", "matrix", "float16", "hdf5", "pytorch", "int8"]
LIGHTCONV_BARS = ("lightconv", "lightconv", "#1b7fc3")


def lines(results):
    timed = {name: results[name] for name in WORKLOADS if "lightconv" in results.get(name, {})}
    warm = {name: runs for name, runs in timed.items() if not WORKLOADS[name].is_cold}
    cold = {name: runs for name, runs in timed.items() if WORKLOADS[name].is_cold}
    yield from _table(
        ["Workload", "`cp`+`sync`", "lightconv", "Ratio", "CPU time", "Memory", "Read", "Peer"],
        [_warm_row(name, runs) for name, runs in warm.items()],
    )
    yield from _table(
        ["With a cold cache", "`cp`+`sync`", "lightconv", "Ratio", "Read from the disk"],
        [_cold_row(name, runs) for name, runs in cold.items()],
    )
    yield from _table(["Measure", "Result"], list(_other_rows(results, timed)))
    yield from _table(
        ["Workload", "Baseline", "lightconv", "Ratio", "Ratio of CPU time"],
        [_baseline_row(name, runs) for name, runs in timed.items() if "baseline" in runs],
    )


def _middle(runs, field="seconds"):
    return median(run[field] for run in runs)


def _table(headings, rows):
    if rows:
        yield f"| {' | '.join(headings)} |"
        yield "|---|" + "--:|" * (len(headings) - 1)
        yield from (f"| {' | '.join(row)} |" for row in rows)
        yield ""


def _beside(name, runs, other):
    """The title, the wall time of another contender, ours, and the ratio."""
    theirs, ours = _middle(runs[other]), _middle(runs["lightconv"])
    return [WORKLOADS[name].title, f"{theirs:.2f} s", f"{ours:.2f} s", f"{ours / theirs:.2f}x"]


def _cpu_time_and_memory(runs):
    return [f"{_middle(runs, 'cpu_seconds'):.1f} s", f"{_middle(runs, 'peak_mib'):,.0f} MiB"]


def _share_read(runs, field):
    return f"{_middle(runs['lightconv'], field) / runs['source_mib']:.2f}x"


def _warm_row(name, runs):
    peer = ", ".join(_cpu_time_and_memory(runs["peer"])) if "peer" in runs else ""
    ours = _cpu_time_and_memory(runs["lightconv"])
    return [*_beside(name, runs, "cp"), *ours, _share_read(runs, "read_mib"), peer]


def _cold_row(name, runs):
    return [*_beside(name, runs, "cp"), _share_read(runs, "disk_read_mib")]


def _baseline_row(name, runs):
    ours, theirs = (_middle(runs[who], "cpu_seconds") for who in ("lightconv", "baseline"))
    title, *times = _beside(name, runs, "baseline")
    return [f"{title}, cold" if WORKLOADS[name].is_cold else title, *times, f"{ours / theirs:.2f}x"]


def _other_rows(results, timed):
    if "kmax" in timed:
        peer, ours = (_middle(timed["kmax"][who]) for who in ("peer", "lightconv"))
        yield [
            "Wall time of the peer on kMaX",
            f"{peer:.2f} s, {peer / ours:.1f} times lightconv's",
        ]
    if start := results.get("start"):
        numpy = _middle(start["numpy"])
        for name, title in {"inspect": "`inspect` of a BERT index", "help": "`--help`"}.items():
            seconds = _middle(start[name])
            yield [title, f"{seconds * 1000:.0f} ms, {seconds / numpy:.2f}x importing NumPy"]
    if any("cold" not in name for name in timed):
        counts = [len(runs["lightconv"]) for name, runs in timed.items() if "cold" not in name]
        yield ["Runs behind a median", " to ".join(map(str, sorted({min(counts), max(counts)})))]
        most = max(run["unwritten_mib"] for runs in timed.values() for run in runs["lightconv"])
        yield ["Most output not yet on the disk, in any run", f"{most:.0f} MiB"]


def chart(results, path):
    """Memory beside the peer's, and time beside that of `cp`, for the large workloads."""
    import matplotlib.pyplot as plt

    names = [name for name in CHARTED if {"lightconv", "peer"} <= results.get(name, {}).keys()]
    plt.rcParams |= {"axes.spines.top": False, "axes.spines.right": False}
    figure, panels = plt.subplots(1, 2, figsize=(9, 3.6), sharey=True, layout="constrained")
    columns = [
        ("Peak memory (MiB)", "peak_mib", "{:,.0f}", ("peer", "the usual script", "#d95f02")),
        ("Wall time (s)", "seconds", "{:.1f}", ("cp", "cp + sync", "#999999")),
    ]
    for panel, (title, field, number, other) in zip(panels, columns, strict=True):
        for shift, (who, label, colour) in [(-0.2, other), (0.2, LIGHTCONV_BARS)]:
            values = [_middle(results[name][who], field) for name in names]
            places = [row + shift for row in range(len(names))]
            bars = panel.barh(places, values, 0.4, color=colour, label=label)
            panel.bar_label(bars, fmt=number, padding=2, fontsize=8)
        panel.set(title=title, xticks=[])
        panel.margins(x=0.15)
        panel.legend(frameon=False, ncols=2, loc="upper center", bbox_to_anchor=(0.5, 0))
    titles = [WORKLOADS[name].title.replace("`", "") for name in names]
    panels[0].set_yticks(range(len(names)), titles)
    panels[0].invert_yaxis()
    figure.savefig(path, dpi=110)
