"""The arguments of `load_table` for each published experiment: its label, columns and training rows."""

from ..typing import JsonObject

PRESETS: dict[str, JsonObject] = {
    "bankloan": {
        "label": "default",
        "features": ("age", "ed", "employ", "address", "income", "debtinc", "creddebt", "othdebt"),
        "train_rows": 500,
    },
    "creditset": {"label": "default10yr", "features": ("age", "LTI"), "train_rows": 800},
}
