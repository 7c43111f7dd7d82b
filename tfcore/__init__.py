"""A compiled training loop, trustworthy metrics and exact resumption for plain TensorFlow models."""

import importlib
from typing import Any

# Names are imported on first use, because TensorFlow takes seconds to load.
_EXPORTS = {
    "engine.auc": ["auc"],
    "engine.layers": ["Dense", "MLP"],
    "engine.losses": ["sigmoid_cross_entropy", "softmax_cross_entropy", "squared_error"],
    "engine.members.member": ["Member"],
    "engine.members.trainer": ["MemberTrainer"],
    "engine.metrics": ["Metric", "accuracy", "confusion"],
    "engine.optimizers": ["adam", "momentum", "sgd"],
    "engine.rows": ["Rows"],
    "engine.schedules": ["cosine_decay", "exponential_decay", "one_cycle"],
    "engine.scores": ["Scores"],
    "engine.trainer": ["Trainer"],
    "errors": ["Diverged", "InputError", "WorkerLost"],
    "images.data": ["load_images"],
    "images.job": ["ImageJob"],
    "images.recipe": ["ImageRecipe"],
    "prediction": ["predict"],
    "quality.decision": ["Decision"],
    "quality.report": ["Report"],
    "runs.checkpoints": ["load_weights"],
    "runs.run": ["Run"],
    "strategies": ["strategy"],
    "sweeps.grid": ["Grid"],
    "sweeps.sweep": ["Sweep"],
    "tables.data": ["load_table"],
    "tables.ensemble": ["EnsembleJob", "EnsembleRecipe"],
    "tables.job": ["TableJob"],
    "tables.recipe": ["TableRecipe"],
    "tables.scores": ["report_scores"],
    "timing": ["bench"],
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tfcore' has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
