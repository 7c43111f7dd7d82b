"""A compiled training loop, trustworthy metrics and exact resumption for plain TensorFlow models."""

import importlib
from typing import Any

# Names are imported on first use, because TensorFlow takes seconds to load.
_EXPORTS = {
    "metrics.auc": ["auc"],
    "layers": ["Dense", "MLP"],
    "losses": ["sigmoid_cross_entropy", "softmax_cross_entropy", "squared_error"],
    "members.member": ["Member"],
    "members.member_trainer": ["MemberTrainer"],
    "metrics.metric": ["Metric", "accuracy", "confusion"],
    "optimizers": ["adam", "momentum", "sgd"],
    "data.rows": ["Rows"],
    "schedules": ["cosine_decay", "exponential_decay", "one_cycle"],
    "metrics.scores": ["Scores"],
    "training.trainer": ["Trainer"],
    "errors": ["Diverged", "InputError", "WorkerLost"],
    "images.dataset": ["load_images"],
    "images.image_job": ["ImageJob"],
    "images.image_recipe": ["ImageRecipe"],
    "prediction": ["predict"],
    "quality.decision": ["Decision"],
    "quality.report": ["Report"],
    "runs.checkpoints": ["load_weights"],
    "runs.run": ["Run"],
    "distribute.strategies": ["strategy"],
    "sweeps.grid": ["Grid"],
    "sweeps.sweep": ["Sweep"],
    "tables.table": ["load_table"],
    "tables.ensemble": ["EnsembleJob", "EnsembleRecipe"],
    "tables.table_job": ["TableJob"],
    "tables.table_recipe": ["TableRecipe"],
    "tables.score_report": ["report_scores"],
    "training.timing": ["bench"],
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tfcore' has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
