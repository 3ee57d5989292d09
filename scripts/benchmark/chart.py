"""One chart: how many times faster arrowset is than `datasets`, and than the fastest peer."""

import matplotlib

matplotlib.use("Agg")
from matplotlib import pyplot
from measuring import times

# For each target: which of its rows is shown, and its label.
SHOWN = {
    "1": (0, "Open 10,000 shards"),
    "3": (1, "Random batch of vectors"),
    "4": (1, "Random batch of token lists"),
    "5": (1, "One random row"),
    "13": (0, "Random rows, cold disk"),
    "11": (0, "Shuffled epoch to torch"),
    "12": (0, "Stock DataLoader"),
    "6": (0, "shuffle"),
    "8": (0, "map by row"),
    "9": (0, "Batched map"),
    "15": (0, "JSON Lines to a dataset"),
}


def draw(rows, path):
    shown = {
        label: same[at]
        for target, (at, label) in SHOWN.items()
        if (same := [row for row in rows if row.target == target])
    }
    figure, axes = pyplot.subplots(figsize=(8, 0.9 + 0.4 * len(shown)), layout="constrained")
    for shift, peer, name, colour in [
        (-0.2, "datasets", "than datasets", "#2f6db5"),
        (0.2, "fastest", "than the fastest peer", "#e39a35"),
    ]:
        ratios = {at: row.ratio(peer) for at, row in enumerate(shown.values()) if row.ratio(peer)}
        if peer == "fastest":
            ratios = {at: ratio for at, ratio in ratios.items() if ratio != [*shown.values()][at].ratio("datasets")}
        bars = axes.barh(
            [at + shift for at in ratios], [ratio - 1 for ratio in ratios.values()], 0.38, 1, color=colour, label=name
        )
        axes.bar_label(bars, list(map(times, ratios.values())), padding=3, fontsize=9)
    axes.set(xscale="log", yticks=range(len(shown)), yticklabels=list(shown), xlabel="Times faster (log scale)")
    axes.set_xlim(1, 2 * axes.get_xlim()[1])
    axes.xaxis.set_major_formatter("{x:,.0f}x")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    figure.savefig(path, dpi=110)
