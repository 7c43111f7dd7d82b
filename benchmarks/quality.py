"""The default ensemble beside three peers, on 5 splits of each table: `python benchmarks/quality.py FOLDER`.

All four get the same rows and columns, and their default settings.
"""

import sys
import tempfile
import time
import warnings
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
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


def peer(make):
    def auc(table):
        model = make().fit(frame(table.train.cells, table.kinds), table.train.labels)
        return roc_auc_score(table.test.labels, model.predict_proba(frame(table.test.cells, table.kinds))[:, 1])

    return auc


def ensemble(table):
    with tempfile.TemporaryDirectory() as directory, tfcore.EnsembleJob(table, directory) as job:
        return job.finish().figures["auc"]


CONTENDERS = {
    "tfcore": ensemble,
    "LightGBM": peer(lambda: lightgbm.LGBMClassifier(verbose=-1)),
    "Logistic regression": peer(lambda: prepared(LogisticRegression(max_iter=1000))),
    "scikit-learn's MLP": peer(lambda: prepared(MLPClassifier(random_state=0))),
}

warnings.simplefilter("ignore")
load_tensorflow(small_nets=True)
print("| Table |", " | ".join(CONTENDERS), "| tfcore less the best peer |\n" + "|---" * 6 + "|")
means, started = [], time.perf_counter()
for file, arguments in TABLES.items():
    tables = [tfcore.load_table(Path(sys.argv[1], file), split_seed=seed, **arguments) for seed in range(SPLITS)]
    means.append(own := [np.mean([auc(table) for table in tables]) for auc in CONTENDERS.values()])
    print(f"| {file} |", *(f"{value:.4f} |" for value in own), f"{own[0] - max(own[1:]):+.4f} |", flush=True)
own = np.mean(means, axis=0)
print("| Mean |", *(f"{value:.4f} |" for value in own), f"{own[0] - max(own[1:]):+.4f} |")
print(f"\n{time.perf_counter() - started:.0f} seconds")
