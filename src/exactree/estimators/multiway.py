"""Trees with multiway splits: Quinlan's ID3 and C4.5, and Kass's CHAID."""

from exactree.data import TrainingData
from exactree.estimators.base import generate_init, register_estimator
from exactree.estimators.base_tree import BaseTree
from exactree.estimators.parameters import (
    declare_max_depth,
    declare_min_samples_leaf,
    declare_min_samples_split,
)
from exactree.estimators.tasks import Classifier, Regressor
from exactree.estimators.validation import (
    BOOLEAN,
    NONE,
    POSITIVE,
    POSITIVE_UP_TO_ONE,
    allow_integers,
    allow_interval,
    declare_parameter,
)
from exactree.growth.splitters.chaid_merging import MAX_MERGED_CATEGORIES
from exactree.training.multiway import prepare_id3_data
from exactree.training.params import C45Params, ChaidParams, ID3Params


@register_estimator
class ID3Classifier(Classifier, BaseTree):
    """Quinlan's ID3: splits by information gain, with one branch per category.

    Numeric features are rejected, and ordinal features are treated as unordered. Missing values
    get a branch of their own. The tree is not pruned.

    See Also
    --------
    C45Classifier : Adds numeric features, the gain ratio and pruning.

    Examples
    --------
    >>> from exactree import ID3Classifier
    >>> table = {"outlook": ["sunny", "overcast", "rain"], "play": ["no", "yes", "yes"]}
    >>> ID3Classifier().fit(table, "play").tree_.n_children.tolist()
    [3, 0, 0, 0]
    """

    max_depth: int | None = declare_max_depth(None)

    _params_type = ID3Params

    def _prepare_data(self, data: TrainingData) -> TrainingData:
        return prepare_id3_data(data)


@register_estimator
class C45Classifier(Classifier, BaseTree):
    """Quinlan's C4.5, with the defaults and results of Weka's J48.

    It splits by gain ratio, sends a row with a missing value down every branch with a fractional
    weight, and prunes by estimated error. Sample weights are interpreted as row counts, so their
    scale matters.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from exactree import C45Classifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = C45Classifier().fit(X, y)
    >>> model.get_n_leaves(), round(model.score(X, y), 2)
    (5, 0.98)
    """

    confidence: float = declare_parameter(
        0.25,
        allow_interval(0, 0.5, "(]"),
        doc="The confidence factor of error-based pruning (J48's `-C`). Lower values prune more.",
    )
    min_samples_leaf: float = declare_parameter(
        2,
        POSITIVE,
        doc="The minimum weight that at least two branches of a split must have (J48's `-M`).",
    )
    binary_splits: bool = declare_parameter(
        False,
        BOOLEAN,
        doc="Whether a categorical split separates one category from the rest (J48's `-B`).",
    )
    prune: bool = declare_parameter(
        True, BOOLEAN, doc="Whether to prune the tree. False is J48's `-U`."
    )
    subtree_raising: bool = declare_parameter(
        True,
        BOOLEAN,
        doc="Whether pruning can replace a node with its largest branch. False is J48's `-S`.",
    )
    reduced_error_pruning: bool = declare_parameter(
        False,
        BOOLEAN,
        doc="Whether to prune by the error on held-out rows, not the estimated error (J48's `-R`).",
    )
    n_folds: int = declare_parameter(
        3,
        allow_integers(2),
        doc="Reduced-error pruning holds out `1 / n_folds` of the rows (J48's `-N`).",
    )
    collapse: bool = declare_parameter(
        True,
        BOOLEAN,
        doc="""Whether to remove subtrees that do not reduce the training error. False is J48's
        `-O`. Reduced-error pruning skips this step.""",
    )
    mdl_correction: bool = declare_parameter(
        True,
        BOOLEAN,
        doc="""Whether to subtract the minimum description length penalty from the gain of a
        numeric split. False is J48's `-J`.""",
    )
    laplace: bool = declare_parameter(
        False,
        BOOLEAN,
        doc="""Whether to add 1 to each class count in a node (J48's `-A`). `predict` also uses the
        smoothed probabilities.""",
    )
    max_depth: int | None = declare_max_depth(None)

    _params_type = C45Params


@generate_init
class BaseCHAID(BaseTree):
    """The base class of the CHAID estimators."""

    alpha_merge: float = declare_parameter(
        0.05,
        POSITIVE_UP_TO_ONE,
        doc="The most similar pair of category groups is merged while its p-value exceeds this.",
    )
    alpha_split: float = declare_parameter(
        0.05, POSITIVE_UP_TO_ONE, doc="The maximum adjusted p-value at which a node is split."
    )
    alpha_resplit: float | None = declare_parameter(
        None,
        POSITIVE_UP_TO_ONE,
        NONE,
        doc="""The p-value at which a merged group of three or more categories is split again. None
        disables re-splitting.""",
    )
    bonferroni: bool = declare_parameter(
        True,
        BOOLEAN,
        doc="Whether to multiply a p-value by the number of ways to group the categories.",
    )
    exhaustive: bool = declare_parameter(
        False,
        BOOLEAN,
        doc="""Whether to merge down to two groups and keep the most significant grouping of that
        sequence (Exhaustive CHAID).""",
    )
    n_bins: int = declare_parameter(
        10,
        allow_integers(2, MAX_MERGED_CATEGORIES - 1),
        doc="The number of quantile bins of each numeric feature, computed at the root.",
    )
    max_depth: int | None = declare_max_depth(3)
    min_samples_split: float = declare_min_samples_split(100)
    min_samples_leaf: float = declare_min_samples_leaf(50)

    _params_type = ChaidParams


@register_estimator
class CHAIDClassifier(Classifier, BaseCHAID):
    """Kass's CHAID: multiway splits chosen by chi-square tests.

    In each node, the categories of each feature are merged until the groups differ significantly,
    and the feature with the smallest adjusted p-value is split. The tests interpret sample weights
    as row counts, so their scale matters.

    Examples
    --------
    >>> from exactree import CHAIDClassifier
    >>> table = {"region": ["north", "south", "east", "west"] * 50, "label": [0, 0, 1, 2] * 50}
    >>> CHAIDClassifier().fit(table, "label").get_n_leaves()
    3
    """


@register_estimator
class CHAIDRegressor(Regressor, BaseCHAID):
    """CHAID for a numeric target: multiway splits chosen by F tests.

    In each node, the categories of each feature are merged until the groups differ significantly,
    and the feature with the smallest adjusted p-value is split. The tests interpret sample weights
    as row counts, so their scale matters.

    Examples
    --------
    >>> from exactree import CHAIDRegressor
    >>> table = {"size": ["S", "S", "M", "M", "L", "L"] * 50, "price": [1, 3, 1, 3, 7, 9] * 50}
    >>> CHAIDRegressor().fit(table, "price").predict({"size": ["S", "M", "L"]})
    array([2., 2., 8.])
    """
