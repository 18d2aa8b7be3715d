"""How a learner's error falls as it is trained."""

_MOST_POINTS = 50


class LearningCurve:
    """The mean relative error on training rows, at evenly spaced steps that end with the last."""

    def __init__(self, steps: int) -> None:
        self._steps = range(steps, 0, -max(1, -(-steps // _MOST_POINTS)))
        self._errors: list[float] = []
        self.points: dict[int, float] = {}

    def add(self, step: int, error: float) -> None:
        """A point averages the steps since the one before, as a step may see only a few rows."""
        self._errors.append(error)
        if step in self._steps:
            self.points[step] = sum(self._errors) / len(self._errors)
            self._errors.clear()
