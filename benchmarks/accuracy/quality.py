"""The default ensemble beside three peers, on 5 splits of each table: `python -m benchmarks quality FOLDER`.

All four get the same rows and columns, and their default settings.
"""

import concurrent.futures
import sys
import tempfile
import warnings
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import threadpoolctl
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from tfcore_trainers.startup import load_tensorflow

import tfcore

SPLITS = 5
TABLES = {
    "bankloanData.csv": {"label": "default", "drop": ["preddef1", "preddef2", "preddef3"]},
    "bankloan_fr.csv": {"label": "defaut"},
    "creditset.csv": {"label": "default10yr"},
    "hmeq.csv": {"label": "BAD"},
    "adult_train.csv": {"label": "target"},
    "bank-additional.csv": {"label": "y"},
    "lendingclub_2007_2011.csv": {"label": "loan_status"},
    "titanic_train.csv": {"label": "Survived"},
    "pima.csv": {"label": "column9"},
}


def frame(cells, kinds):
    def categories(name):
        distinct, at = cells.texts(name)
        return pd.Categorical(np.array(distinct)[at])

    return pd.DataFrame({name: cells.numbers(name) if kinds[name] == "number" else categories(name) for name in kinds})


def prepared(model):
    numbers = make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler())
    columns = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        (OneHotEncoder(handle_unknown="ignore", min_frequency=10), make_column_selector(dtype_include="category")),
    )
    return make_pipeline(columns, model)


PEERS = {
    "LightGBM": lambda: lightgbm.LGBMClassifier(verbose=-1, n_jobs=1),
    "Logistic regression": lambda: prepared(LogisticRegression(max_iter=1000)),
    "scikit-learn's MLP": lambda: prepared(MLPClassifier(random_state=0)),
}


def aucs(path, split_seed):
    """Returns tfcore's test AUC on one split, and then each peer's."""
    warnings.simplefilter("ignore")
    load_tensorflow(small_nets=True)
    table = tfcore.load_table(path, split_seed=split_seed, **TABLES[path.name])
    with tempfile.TemporaryDirectory() as directory, tfcore.EnsembleJob(table, directory) as job:
        found = [job.finish().figures["auc"]]
    train, test = (frame(part.cells, table.kinds) for part in (table.train, table.test))
    with threadpoolctl.threadpool_limits(1):
        models = [make().fit(train, table.train.labels) for make in PEERS.values()]
    return found + [roc_auc_score(table.test.labels, model.predict_proba(test)[:, 1]) for model in models]


def show(name, row):
    print(f"| {name} |", *(f"{value:.4f} |" for value in row[:-1]), f"{row[-1]:+.4f} |", flush=True)


if __name__ == "__main__":
    print("| Table | tfcore |", " | ".join(PEERS), "| tfcore less the best peer |\n" + "|---" * 6 + "|")
    with concurrent.futures.ProcessPoolExecutor() as pool:
        splits = {file: [pool.submit(aucs, Path(sys.argv[1], file), seed) for seed in range(SPLITS)] for file in TABLES}
        rows = []
        for file, futures in splits.items():
            means = np.mean([future.result() for future in futures], axis=0)
            rows.append([*means, means[0] - max(means[1:])])
            show(file, rows[-1])
    show("Mean", np.mean(rows, axis=0))
