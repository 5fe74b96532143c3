"""The fitted model as a plain record, its prediction and its file."""

from exactree.model.model import Aggregation, AggregationRule, Model, TreeMetadata
from exactree.model.predictor import Predictor
from exactree.model.serialization.format import read_model, write_model

__all__ = [
    "Aggregation",
    "AggregationRule",
    "Model",
    "Predictor",
    "TreeMetadata",
    "read_model",
    "write_model",
]
