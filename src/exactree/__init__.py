"""Exact decision trees for large Arrow and Parquet tables, on NVIDIA GPUs and CPUs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from exactree.errors import (
    BackendError,
    ClusterError,
    DataError,
    DataWarning,
    ExactreeError,
    ExportError,
    ExportWarning,
    FitWarning,
    ModelFileError,
    OutOfMemoryError,
    ParameterError,
    ScratchError,
)

if TYPE_CHECKING:
    from exactree.data import select_rows
    from exactree.estimators import (
        AdaBoostClassifier,
        AdaBoostRegressor,
        AIDRegressor,
        BaggingClassifier,
        BaggingRegressor,
        C45Classifier,
        CARTClassifier,
        CARTRegressor,
        CHAIDClassifier,
        CHAIDRegressor,
        DecisionTreeClassifier,
        DecisionTreeRegressor,
        ExtraTreeClassifier,
        ExtraTreeRegressor,
        ExtraTreesClassifier,
        ExtraTreesRegressor,
        GradientBoostingClassifier,
        GradientBoostingRegressor,
        ID3Classifier,
        RandomForestClassifier,
        RandomForestRegressor,
        export_graphviz,
        export_text,
        load,
        plot_tree,
    )

__version__ = "0.1.0"

__all__ = [
    "AIDRegressor",
    "AdaBoostClassifier",
    "AdaBoostRegressor",
    "BackendError",
    "BaggingClassifier",
    "BaggingRegressor",
    "C45Classifier",
    "CARTClassifier",
    "CARTRegressor",
    "CHAIDClassifier",
    "CHAIDRegressor",
    "ClusterError",
    "DataError",
    "DataWarning",
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "ExactreeError",
    "ExportError",
    "ExportWarning",
    "ExtraTreeClassifier",
    "ExtraTreeRegressor",
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "FitWarning",
    "GradientBoostingClassifier",
    "GradientBoostingRegressor",
    "ID3Classifier",
    "ModelFileError",
    "OutOfMemoryError",
    "ParameterError",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "ScratchError",
    "export_graphviz",
    "export_text",
    "load",
    "plot_tree",
    "select_rows",
]


def __getattr__(name: str) -> Any:
    """Import the estimators lazily, so that `exactree --help` does not import scikit-learn."""
    if name == "select_rows":
        return import_module("exactree.data").select_rows
    if name in __all__:
        return getattr(import_module("exactree.estimators"), name)
    if name == "distributed":
        return import_module("exactree.distributed")
    raise AttributeError(f"module 'exactree' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
