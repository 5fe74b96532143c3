"""The suites, by name. Each takes a few minutes on two cores."""

from benchmarks.suites import classic, constraints, ensembles, evaluation, grid, trees, treeshap

SUITES = {
    "headline": trees.HEADLINE,
    "flights": trees.FLIGHTS,
    "criteria": trees.CRITERIA,
    "cart": classic.CART,
    "multiway": classic.MULTIWAY,
    "forests": ensembles.FORESTS,
    "adaboost": ensembles.ADABOOST,
    "boosting": ensembles.BOOSTING,
    "boosting-losses": ensembles.BOOSTING_LOSSES,
    "constraints": constraints.CONSTRAINTS,
    "random-splits": constraints.RANDOM_SPLITS,
    "prediction": ensembles.PREDICTION,
    "accuracy": ensembles.ACCURACY,
    "evaluation": evaluation.EVALUATION,
    "treeshap": treeshap.TREESHAP,
    "grid-sizes": grid.SIZES,
    "grid-targets": grid.TARGETS,
    "grid-columns": grid.COLUMNS,
    "grid-steps": grid.STEPS,
    "grid-commands": grid.COMMANDS,
}
