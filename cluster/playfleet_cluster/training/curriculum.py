"""The curriculum: which lesson each environment parameter is at."""

from collections.abc import Mapping

from playfleet.core.engine import Parameters
from playfleet.core.measure import Measure
from playfleet.settings.parameters import OWN_MEASURES, CompletionCriteria
from playfleet.settings.schema import RunSettings
from playfleet_cluster.reporting.scoring import MIN_WINDOW, Scoreboard


class Curriculum:
    """Advances each parameter through its lessons, for the whole fleet at once."""

    def __init__(self, settings: RunSettings, lessons: Mapping[str, int]) -> None:
        self._settings = settings
        self._courses = {
            name: parameter.curriculum
            for name, parameter in (settings.environment_parameters or {}).items()
        }
        self._smoothed: dict[str, float] = {}
        self.resets = 0
        self.lessons: dict[str, int] = {}
        self.parameters: Parameters = {}
        self.go_to(lessons)

    def go_to(self, lessons: Mapping[str, int]) -> None:
        """Set each parameter's lesson.

        A resumed config may have fewer lessons, or other parameters, than the checkpoint.
        """
        self.lessons = {
            name: min(lessons.get(name, 0), len(course) - 1)
            for name, course in self._courses.items()
        }
        self.parameters = {
            name: self._settings.parameter_value(name, index)
            for name, index in self.lessons.items()
        }
        self._smoothed.clear()

    def watched(self) -> dict[str, int]:
        """The behaviors that lessons depend on, and over how many episodes each is judged."""
        sizes: dict[str, int] = {}
        for course in self._courses.values():
            for criteria in (lesson.completion_criteria for lesson in course[:-1]):
                if criteria:
                    size = sizes.get(criteria.behavior, 1)
                    sizes[criteria.behavior] = max(size, criteria.min_lesson_length)
        return sizes

    def measures(self, behavior: str) -> set[Measure]:
        """The statistics by which this behavior's lessons are judged."""
        lessons = (lesson for course in self._courses.values() for lesson in course[:-1])
        return {
            Measure(criteria.measure)
            for criteria in (lesson.completion_criteria for lesson in lessons)
            if criteria and criteria.behavior == behavior and criteria.measure not in OWN_MEASURES
        }

    def observe(self, behavior: str, board: Scoreboard, progress: float) -> list[str]:
        """Advance the lessons whose criteria are met. Returns a line to log for each."""
        lessons, lines = dict(self.lessons), []
        for name, index in self.lessons.items():
            course = self._courses[name]
            criteria = course[index].completion_criteria if index + 1 < len(course) else None
            if (
                criteria
                and criteria.behavior == behavior
                and self._met(name, criteria, board, progress)
            ):
                lessons[name] += 1
                self.resets += criteria.require_reset
                lines.append(f"Parameter '{name}' is now in lesson '{course[index + 1].name}'.")
        if lines:
            self.go_to(lessons)
        return lines

    def _met(
        self, name: str, criteria: CompletionCriteria, board: Scoreboard, progress: float
    ) -> bool:
        """Whether a lesson is complete. As in ML-Agents, `reward` leaves out the group's."""
        if criteria.measure == "progress":
            return board.count >= criteria.min_lesson_length and progress > criteria.threshold
        if criteria.measure == "reward":
            mean = board.own_return(self.watched()[criteria.behavior], criteria.min_lesson_length)
        else:  # one lucky episode would pass any threshold of a success rate
            episodes = criteria.min_lesson_length or MIN_WINDOW
            mean = board.mean_of(Measure(criteria.measure), episodes)
        if mean is None:
            return False
        if criteria.signal_smoothing:
            mean = self._smoothed[name] = 0.25 * self._smoothed.get(name, mean) + 0.75 * mean
        return mean > criteria.threshold
