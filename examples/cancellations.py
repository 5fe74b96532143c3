"""Write the tutorial's imbalanced table. Run it with `python -m examples.cancellations`."""

from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from examples.flights import ATTRIBUTION, read_table

_FLIGHT_COLUMNS = ["carrier", "origin", "distance", "hour"]
_WEATHER_COLUMNS = ["temp", "humid", "wind_speed", "precip", "pressure", "visib"]


def load_cancellations() -> dict[str, pa.Table]:
    """Return the scheduled flights with the weather at departure, and whether each one left.

    The flights of one day share their weather, so each day belongs to only one of the tables.
    """
    keys = ["origin", "time_hour"]
    weather = read_table("weather").select([*keys, *_WEATHER_COLUMNS])
    flights = read_table("flights").join(weather, keys, use_threads=False)
    status = pc.if_else(pc.is_null(flights["dep_time"]), "canceled", "departed")
    table = flights.select([*_FLIGHT_COLUMNS, *_WEATHER_COLUMNS]).append_column("status", status)
    is_new = pa.array(flights["day"].to_numpy() % 3 == 0)
    return {"history": table.filter(pc.invert(is_new)), "holdout": table.filter(is_new)}


def main(output_directory: Path) -> None:
    output_directory.mkdir(parents=True, exist_ok=True)
    for name, table in load_cancellations().items():
        pq.write_table(table, path := output_directory / f"{name}.parquet")
        print(f"Wrote {len(table):,} flights to {path}")
    print(ATTRIBUTION)


if __name__ == "__main__":
    main(Path("build/tutorial"))
