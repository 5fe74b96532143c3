"""Metrics of a model's predictions on labeled rows, accumulated batch by batch."""

from exactree.evaluation.evaluator import create_evaluator, evaluate_batches
from exactree.evaluation.record import Evaluation
from exactree.evaluation.score import Score, compute_score

__all__ = ["Evaluation", "Score", "compute_score", "create_evaluator", "evaluate_batches"]
