# The public names. Editors read this file, and `__init__.py` imports from it lazily.
from .data.rows import Rows as Rows
from .distribute.strategies import strategy as strategy
from .errors import Diverged as Diverged, InputError as InputError, WorkerLost as WorkerLost
from .images.dataset import load_images as load_images
from .images.image_job import ImageJob as ImageJob
from .images.image_recipe import ImageRecipe as ImageRecipe
from .layers import MLP as MLP, Dense as Dense
from .losses import (
    sigmoid_cross_entropy as sigmoid_cross_entropy,
    softmax_cross_entropy as softmax_cross_entropy,
    squared_error as squared_error,
)
from .members.member import Member as Member
from .members.member_trainer import MemberTrainer as MemberTrainer
from .metrics.auc import auc as auc
from .metrics.classification import accuracy as accuracy, confusion as confusion
from .metrics.metric import Metric as Metric
from .metrics.scores import Scores as Scores
from .optimizers import adam as adam, momentum as momentum, sgd as sgd
from .prediction import predict as predict
from .quality.decision import Decision as Decision
from .quality.report import Report as Report
from .runs.checkpoints import load_weights as load_weights
from .runs.run import Run as Run
from .schedules import cosine_decay as cosine_decay, exponential_decay as exponential_decay, one_cycle as one_cycle
from .sweeps.grid import Grid as Grid
from .sweeps.sweep import Sweep as Sweep
from .tables.ensemble import EnsembleJob as EnsembleJob, EnsembleRecipe as EnsembleRecipe
from .tables.score_report import report_scores as report_scores
from .tables.table import load_table as load_table
from .tables.table_job import TableJob as TableJob
from .tables.table_recipe import TableRecipe as TableRecipe
from .training.timing import bench as bench
from .training.trainer import Trainer as Trainer
