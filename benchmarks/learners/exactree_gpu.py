"""exactree, with its input already in GPU memory."""

from benchmarks.learners.exactree_api import ExactreeLearner
from benchmarks.spec import Samples
from exactree.backends.cuda.device import load_cupy


def copy_to_device(samples: Samples) -> Samples:
    cupy = load_cupy()
    sample_weight = None if samples.sample_weight is None else cupy.asarray(samples.sample_weight)
    device_samples = Samples(
        X=cupy.asarray(samples.X), y=cupy.asarray(samples.y), sample_weight=sample_weight
    )
    cupy.cuda.runtime.deviceSynchronize()  # otherwise the timer would start during the copy
    return device_samples


class ExactreeGpuLearner(ExactreeLearner):
    def convert_input(self, samples: Samples) -> Samples:
        return copy_to_device(samples)
