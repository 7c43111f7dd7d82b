"""The credit study with raw and standardised inputs: `python -m benchmarks study_plot CREDITSET_CSV PICTURE.png`."""

import sys
import tempfile

from matplotlib.figure import Figure

import tfcore
from tfcore.sweeps.sweep_page import against_width
from tfcore.tables.presets import PRESETS

from ..speed.contenders.sweeps import credit_sweep

table = tfcore.load_table(sys.argv[1], **PRESETS["creditset"])
figure = Figure(figsize=(10, 4), layout="constrained")
for axes, (scaling, title) in zip(
    figure.subplots(1, 2, sharey=True), [("none", "Raw"), ("standard", "Standardised")], strict=True
):
    with tempfile.TemporaryDirectory() as directory, credit_sweep(table, directory, scaling, folds=5) as sweep:
        results = sweep.rank()
    against_width("errors", "Errors per 160 validation rows")(axes, results)
    axes.set(title=f"{title} inputs", ylim=(0, 35))
    axes.grid(color="#e6e9ed")
    print(f"\n{title}\n{results}")
figure.axes[0].get_legend().remove()
figure.savefig(sys.argv[2], dpi=100)
