"""Which columns and rows each published experiment uses, as arguments of `load_table`."""

from typing import Any

PRESETS: dict[str, dict[str, Any]] = {
    "bankloan": {
        "label": "default",
        "features": ("age", "ed", "employ", "address", "income", "debtinc", "creddebt", "othdebt"),
        "train_rows": 500,
    },
    "creditset": {"label": "default10yr", "features": ("age", "LTI"), "train_rows": 800},
}
