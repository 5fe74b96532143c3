"""Draw the README's tree diagram. Run it with `python -m examples.tree_diagram`."""

from pathlib import Path

import pyarrow.compute as pc

import exactree
from examples.flights import load_flights


def main(output_path: Path) -> None:
    flights = load_flights()
    flights = flights.append_column("arrival", pc.if_else(flights["late"], "late", "in time"))
    features = ["month", "day", "hour", "carrier", "origin", "distance"]
    model = exactree.DecisionTreeClassifier(max_leaf_nodes=10, max_depth=4, features=features)
    output_path.write_text(model.fit(flights, "arrival").to_svg(), encoding="utf-8")


if __name__ == "__main__":
    main(Path("docs/images/tree.svg"))
