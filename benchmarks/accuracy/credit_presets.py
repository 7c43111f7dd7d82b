"""The bankloan and creditset presets over 10 seeds: `python -m benchmarks credit_presets FOLDER_OF_TABLES`."""

import dataclasses
import sys
import tempfile
from pathlib import Path

import numpy as np

import tfcore
from tfcore.tables.presets import PRESETS

for preset, file in [("bankloan", "bankloanData.csv"), ("creditset", "creditset.csv")]:
    table, results = tfcore.load_table(Path(sys.argv[1], file), **PRESETS[preset]), []
    for seed in range(10):
        recipe = dataclasses.replace(getattr(tfcore.TableRecipe, preset)(), seed=seed)
        with tempfile.TemporaryDirectory() as directory, tfcore.TableJob(table, directory, recipe) as job:
            report = job.finish()
        catch_all = (report.scores >= report.scores[report.labels == 1].min()) == report.labels
        baseline = report.models["logistic regression"]["auc"]
        results.append(report.figures | {"accuracy_catching_all": catch_all.mean(), "logistic_auc": baseline})
    print(f"\n{preset}: least, median, greatest")
    names = "auc accuracy majority_accuracy accuracy_catching_all logistic_auc errors false_positives false_negatives"
    for name in names.split():
        percentiles = np.percentile([each[name] for each in results], [0, 50, 100])
        print(f"  {name:22}", *(f"{value:.4g}" for value in percentiles))
