"""The outcome of a match in words and tables, for the console and for a page."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from playfleet.comparison.page import Figure, escape, render_page
from playfleet.comparison.ratings import Interval, Pairing, Ratings, circles, rate

Cells = list[list[str]]  # the first row has the headings

SIGNATURE = '<meta name="generator" content="playfleet match">'  # the page is known by it


@dataclass(frozen=True)
class Standings:
    """Some policies, and the pairs of them that have played all their games."""

    names: Sequence[str]
    pairings: Sequence[Pairing]

    @cached_property
    def ratings(self) -> Ratings:
        """Every policy's rating."""
        return rate(self.pairings, len(self.names))

    @property
    def ranking(self) -> list[int]:
        """The policies that have played, strongest first."""
        played = {each for pairing in self.pairings for each in (pairing.policy, pairing.opponent)}
        return [policy for policy in self.ratings.order if policy in played]

    def between(self, policy: int, opponent: int) -> Pairing | None:
        """The games of one policy against another, if they have played."""
        for pairing in self.pairings:
            if {pairing.policy, pairing.opponent} == {policy, opponent}:
                return pairing if pairing.policy == policy else pairing.reversed()
        return None

    def pairs_table(self) -> Cells:
        """A row for each pair."""
        cells = [
            ["policy", "opponent", "wins", "draws", "losses", "score", "95% interval", "ahead"]
        ]
        for pairing in self.pairings:
            winner, (score, low, high) = pairing.winner, pairing.score()
            cells.append(
                [
                    *(self.names[pairing.policy], self.names[pairing.opponent]),
                    *(f"{pairing.points.count(points):,}" for points in (1, 0.5, 0)),
                    *(f"{score:.1%}", f"{low:.1%} to {high:.1%}"),
                    "within noise" if winner is None else self.names[winner],
                ]
            )
        return cells

    def ratings_table(self) -> Cells:
        """A row for each policy, strongest first."""
        rows = [[self.names[each], *_rating(self.ratings.interval(each))] for each in self.ranking]
        return [["policy", "rating", "95% interval"], *rows]

    def page(self) -> str:
        """Render the tables, and the pairs' scores as a grid, in a page that needs no network."""
        return render_page(__package__, "standings.html", standings=self, signature=SIGNATURE)

    def figures(self) -> list[Figure]:
        """Draw each policy's score against each opponent, and the ratings with their intervals."""
        ranking = self.ranking
        places = list(range(len(ranking)))  # since two policies may have the same name
        axis = {"tickvals": places, "ticktext": [escape(self.names[each]) for each in ranking]}
        axis |= {"automargin": True, "showgrid": False, "zeroline": False}
        grid = [[self.between(policy, other) for other in ranking] for policy in ranking]
        scores = {
            "type": "heatmap",
            "z": [[cell and cell.score().value for cell in row] for row in grid],
            "text": [[_label(cell) for cell in row] for row in grid],
            **{"texttemplate": "%{text}", "hoverinfo": "text", "showscale": False},
            **{"zmin": 0, "zmax": 1, "xgap": 2, "ygap": 2},
            "colorscale": [[0, "#ef8a62"], [0.5, "#f2f2f2"], [1, "#67a9cf"]],
        }
        intervals = [self.ratings.interval(each) for each in ranking]
        ratings = {
            **{"type": "scatter", "mode": "markers", "y": places, "hoverinfo": "x"},
            "x": [each.value for each in intervals],
            "error_x": {"array": [each.high - each.value for each in intervals]},
        }
        layout = {"yaxis": axis | {"autorange": "reversed"}, "margin": {"t": 30, "r": 35}}
        return [
            {
                "data": [scores],
                "layout": layout | {"xaxis": axis | {"title": {"text": "opponent"}}},
            },
            {"data": [ratings], "layout": layout | {"xaxis": {"title": {"text": "rating"}}}},
        ]

    def conclusions(self) -> list[str]:
        """Say who leads, which neighbors noise could swap, and where wins run in a circle."""
        names, ranking = self.names, self.ranking
        close = [pair for pair in pairwise(ranking) if not self._is_ahead(*pair)]
        found = circles(self.pairings)
        sentences = []
        if ranking and tuple(ranking[:2]) not in close and not any(ranking[0] in c for c in found):
            sentences.append(f"{names[ranking[0]]} is the strongest.")
        for above, below in close:
            sentences.append(
                f"The difference between the ratings of {names[above]} and {names[below]} is "
                "within noise."
            )
        for circle in found:
            chain = ", which beats ".join(names[each] for each in [*circle[1:], circle[0]])
            sentences.append(
                f"The ranking runs in a circle: {names[circle[0]]} beats {chain}. No ratings can "
                "show that, so go by the pairs."
            )
        return sentences

    def _is_ahead(self, above: int, below: int) -> bool:
        if len(self.pairings) == 1:  # so that the two tables cannot disagree
            return self.pairings[0].winner is not None
        return self.ratings.difference(above, below).low > 0


def _label(pairing: Pairing | None) -> str:
    if pairing is None:
        return ""
    return f"{pairing.score().value:.0%}" + "*" * (pairing.winner is None)


def _rating(rating: Interval) -> tuple[str, str]:
    return f"{rating.value:.0f}", f"{rating.low:.0f} to {rating.high:.0f}"
