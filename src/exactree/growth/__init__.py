"""The breadth-first growth loop, its stopping criteria, partitioners and splitters."""
