"""The steps that can be timed. Each does its untimed setup, and returns the callable to time."""

from collections.abc import Callable
from functools import partial

from benchmarks.learners import Learner
from benchmarks.spec import Dataset, Samples

TimedCall = Callable[[], object]
Step = Callable[[Learner, Dataset], TimedCall]


def prepare_fit(learner: Learner, dataset: Dataset) -> TimedCall:
    return partial(learner.fit, learner.convert_input(dataset.train))


def prepare_read(learner: Learner, dataset: Dataset) -> TimedCall:
    return partial(learner.read_parquet, learner.write_parquet(dataset.train))


def prepare_fit_from_parquet(learner: Learner, dataset: Dataset) -> TimedCall:
    read_samples = prepare_read(learner, dataset)

    def read_and_fit() -> None:
        samples = read_samples()
        learner.timer.record_read_time()
        learner.fit(samples)

    return read_and_fit


def prepare_batch_prediction(learner: Learner, dataset: Dataset) -> TimedCall:
    return _prepare_prediction(learner, dataset, dataset.test)


def prepare_single_row_prediction(learner: Learner, dataset: Dataset) -> TimedCall:
    return _prepare_prediction(learner, dataset, dataset.test[:1])


def _prepare_prediction(learner: Learner, dataset: Dataset, samples: Samples) -> TimedCall:
    prepare_fit(learner, dataset)()
    # Some libraries build their inference structures on the first prediction.
    learner.predict(learner.convert_input(samples[:100]))
    return partial(learner.predict, learner.convert_input(samples))


def _prepare_evaluation(method_name: str, learner: Learner, dataset: Dataset) -> TimedCall:
    prepare_fit(learner, dataset)()
    return partial(getattr(learner, method_name), learner.convert_input(dataset.test))


def _create_post_fit_step(*method_names: str) -> Step:
    """Return a step that fits, calls the learner's `method_names` in order, and times the last."""

    def prepare_call(learner: Learner, dataset: Dataset) -> TimedCall:
        prepare_fit(learner, dataset)()
        for method_name in method_names[:-1]:
            getattr(learner, method_name)()
        return getattr(learner, method_names[-1])

    return prepare_call


STEPS: dict[str, Step] = {
    "fit": prepare_fit,
    "read": prepare_read,
    "fit from Parquet": prepare_fit_from_parquet,
    "predict": prepare_batch_prediction,
    "predict one": prepare_single_row_prediction,
    "evaluate": partial(_prepare_evaluation, "evaluate_model"),
    "scikit-learn metrics": partial(_prepare_evaluation, "compute_sklearn_metrics"),
    "prune": _create_post_fit_step("prune_tree"),
    "save": _create_post_fit_step("save_model"),
    "load": _create_post_fit_step("save_model", "load_model"),
    "print": _create_post_fit_step("export_text"),
    "DOT": _create_post_fit_step("export_dot"),
    "SQL": _create_post_fit_step("export_sql"),
    "ONNX": _create_post_fit_step("export_onnx"),
}
