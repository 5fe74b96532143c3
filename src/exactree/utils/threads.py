"""A parallel map for reading and decoding files."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], n_threads: int
) -> Iterator[Result]:
    """Yield `function(item)` for each item in order, with at most `2 * n_threads` pending."""
    iterator = iter(items)
    first_items = list(islice(iterator, 2))
    if n_threads == 1 or len(first_items) < 2:
        yield from map(function, chain(first_items, iterator))
        return
    pending: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(n_threads, "exactree")
    try:
        for item in chain(first_items, iterator):
            pending.append(pool.submit(function, item))
            if len(pending) >= 2 * n_threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
