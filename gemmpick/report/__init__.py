"""The HTML report. `page` writes the findings of `live` or `experiments.reporting`."""
