"""The emulated device's state: the scheduler's seed, and counters of the host's operations."""

from collections import Counter


class DeviceState:
    def __init__(self) -> None:
        self.reset(0)

    def reset(self, seed: int) -> None:
        self.seed = seed
        self.launch_counts: Counter[str] = Counter()  # of raw kernels, by name
        self.n_synchronizations = 0  # operations that would block the host on a GPU
        self.n_uploads = 0
        self.uploaded_bytes = self.downloaded_bytes = 0  # by copies on the current stream

    def record_upload(self, n_bytes: int) -> None:
        self.n_uploads += 1
        self.uploaded_bytes += n_bytes


DEVICE_STATE = DeviceState()
