"""The competitors.

A peer with no choice of criterion overrides it with "gini", so that the runner measures it once
for the Gini and entropy cases.
"""

from benchmarks.spec import Competitor

NUMBA = Competitor(
    name="exactree numba", learner="exactree_api.ExactreeLearner", settings={"backend": "numba"}
)
CUDA = NUMBA.create_variant("exactree cuda", backend="cuda")
NUMPY = NUMBA.create_variant("exactree numpy", backend="numpy")
CLI = Competitor(name="exactree command line", learner="exactree_cli.CliLearner")
COLD_CACHE_CLI = Competitor(name=CLI.name, learner="exactree_cli.ColdCacheCliLearner")

SCIKIT_LEARN = Competitor(name="scikit-learn", learner="scikit_learn.ScikitLearnLearner")
YDF = Competitor(name="YDF", learner="yggdrasil.YdfLearner", settings={"criterion": "gini"})
XGBOOST_EXACT = Competitor(
    name="XGBoost exact",
    learner="xgboost_cpu.XGBoostLearner",
    settings={"criterion": "gini", "tree_method": "exact"},
)
RPART = Competitor(name="rpart", learner="external_programs.RpartLearner")
J48 = Competitor(name="Weka J48", learner="external_programs.J48Learner")
CHAID = Competitor(name="CHAID package", learner="chaid_package.ChaidLearner")

XGBOOST_HIST = XGBOOST_EXACT.create_variant("XGBoost hist (binned)", tree_method="hist")
LIGHTGBM = Competitor(
    name="LightGBM (binned)", learner="lgbm.LightGBMLearner", settings={"criterion": "gini"}
)
SCIKIT_LEARN_HIST = Competitor(
    name="scikit-learn hist (binned)", learner="scikit_learn.HistogramBoostingLearner"
)

EXACT_PEERS = (SCIKIT_LEARN, XGBOOST_EXACT, YDF)
HISTOGRAM_PEERS = (XGBOOST_HIST, LIGHTGBM)


def wrap_in_script(peer: Competitor) -> Competitor:
    """Return `peer` run as a script in a new process, for comparison with exactree's CLI."""
    return Competitor(
        name=peer.name,
        learner="subprocesses.ScriptLearner",
        settings={**peer.settings, "peer": peer.learner},
    )
