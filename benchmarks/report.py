"""Turning measurements into the tables and the chart of docs/performance.md."""

from importlib import metadata
from statistics import median

from packaging.requirements import Requirement
from workloads import WORKLOADS


def middle(runs, field):
    return median(run[field] for run in runs)


def _cell(runs):
    return f"{middle(runs, 'seconds'):.2f} s, {middle(runs, 'peak_mib'):,.0f} MiB" if runs else ""


def tables(results):
    yield "| Workload | `cp`+`sync` | lightconv | Ratio | Target | Usual script | With 4 MiB |"
    yield "|---|--:|--:|--:|---|--:|--:|"
    for name, workload in WORKLOADS.items():
        if workload.title and (runs := results.get(name)):
            copy, ours = middle(runs["cp"], "seconds"), middle(runs["lightconv"], "seconds")
            cells = [workload.title, f"{copy:.2f} s", _cell(runs["lightconv"])]
            cells += [f"{ours / copy:.2f}x", workload.target]
            cells += [_cell(runs.get("usual")), _cell(runs.get("low-memory"))]
            yield f"| {' | '.join(cells)} |"
    yield ""
    for name, runs in results.items():
        if name.endswith("-cold"):
            read = middle(runs["lightconv"], "read_mib") / WORKLOADS[name].mib
            yield f"- {name}: read {read:.2f}x the source from the disk"
        if "ulimit" in runs:
            yield f"- {name} under `ulimit -v` of 512 MiB: {_cell(runs['ulimit'])}"
    unwritten = [
        run["unwritten_mib"] for runs in results.values() for run in runs.get("lightconv", [])
    ]
    yield f"- most unwritten output in any run: {max(unwritten, default=0):.0f} MiB"
    if start := results.get("start"):
        numpy = middle(start["numpy"], "seconds")
        for name in ("inspect", "help"):
            seconds = middle(start[name], "seconds")
            yield f"- {name}: {seconds * 1000:.0f} ms, {seconds / numpy:.2f}x importing NumPy"
    for packages in (["lightconv"], ["tensorflow-cpu", "safetensors"]):
        yield f"- installing {' and '.join(packages)}: {install_size(packages) / 2**20:,.0f} MiB"


def install_size(packages):
    """Of the packages and all that they require, as installed here."""
    sizes, wanted = {}, list(packages)
    while wanted:
        package = metadata.distribution(wanted.pop())
        if package.name not in sizes:
            paths = [file.locate() for file in package.files]
            sizes[package.name] = sum(path.stat().st_size for path in paths if path.exists())
            needs = map(Requirement, package.requires or [])
            wanted += [n.name for n in needs if not n.marker or n.marker.evaluate({"extra": ""})]
    return sum(sizes.values())


def chart(results, path):
    import matplotlib.pyplot as plt

    names = [name for name in results if name.startswith("chart-") or name == "matrices"]
    names.sort(key=lambda name: WORKLOADS[name].mib)
    sizes = [WORKLOADS[name].mib / 1024 for name in names]
    lines = {"usual": ("TensorFlow script", "#d95f02"), "lightconv": ("lightconv", "#1b7fc3")}
    lines["cp"] = ("cp + sync", "#777777")
    plt.rcParams |= {"axes.spines.top": False, "axes.spines.right": False}
    figure, panels = plt.subplots(1, 2, figsize=(9, 3.2), layout="constrained")
    for panel, field, title in zip(
        panels, ("peak_mib", "seconds"), ("Peak memory (MiB)", "Wall time (s)"), strict=True
    ):
        for contender, (label, colour) in lines.items():
            if (contender, field) != ("cp", "peak_mib"):
                values = [middle(results[name][contender], field) for name in names]
                panel.plot(sizes, values, "o-", color=colour, label=label)
                last = f"{values[-1]:,.0f}" if field == "peak_mib" else ""
                panel.annotate(
                    last, (sizes[-1], values[-1]), (-8, 6), textcoords="offset points", ha="right"
                )
        panel.set(title=title, xlabel="Checkpoint size (GiB), every matrix transposed")
    panels[1].legend(frameon=False)
    figure.savefig(path, dpi=110)
