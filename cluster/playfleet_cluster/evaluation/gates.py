"""Gates: bounds on an evaluation's statistics, which decide its exit code."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from playfleet.core.measure import LENGTH, Measure
from playfleet.core.tags import ELO, GROUP_RETURN, RETURN
from playfleet_cluster.evaluation.results import STATISTIC_PREFIX, Row

_COLUMNS = {
    "score": "score",
    RETURN: "mean_return",
    GROUP_RETURN: "mean_group_return",
    LENGTH: "mean_length",
    ELO: "elo",
}


class Gate(NamedTuple):
    """A bound on one statistic."""

    measure: Measure
    bound: float
    at_most: bool = False

    def failures(self, rows: Sequence[Row]) -> list[str]:
        """Return a sentence for each result that does not pass.

        It is asked of each behavior that has the statistic, and an evaluation fails if none has.
        """
        sentences = []
        for (policy, env), group in groupby(rows, lambda row: (row["policy"], row["env"])):
            where, results = f"{policy} on {env or 'the Editor'}", list(group)
            values = [(row, self.measure.value_in(statistics_in(row))) for row in results]
            for row, value in values:
                if row["score"] is None:
                    sentences.append(f"{where}: {row['behavior']} has finished too few episodes.")
                elif value is not None and not self._passes(value):
                    sentences.append(
                        f"{where}: {self.measure.name} of {row['behavior']} is {value:.6g}, and "
                        f"must be at {'most' if self.at_most else 'least'} {self.bound:g}."
                    )
            if all(value is None and row["score"] is not None for row, value in values):
                hint = self.measure.hint({tag for row in results for tag in statistics_in(row)})
                sentences.append(f"{where}: there is no statistic '{self.measure.name}'. {hint}")
        return sentences

    def _passes(self, value: float) -> bool:
        return value <= self.bound if self.at_most else value >= self.bound


def statistics_in(row: Row) -> dict[str, float]:
    """Return the numbers of a result that a gate can name, by tag."""
    own = [key for key in row if key.startswith(STATISTIC_PREFIX)]
    columns = {key.removeprefix(STATISTIC_PREFIX): key for key in own} | _COLUMNS
    return {tag: row[column] for tag, column in columns.items() if row.get(column) is not None}
