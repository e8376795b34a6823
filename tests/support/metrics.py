"""Reads /metrics as Prometheus would."""

from prometheus_client.parser import text_string_to_metric_families

from tests.support.deployment import HTTP


class Scrape:
    def __init__(self, url):
        response = HTTP.get(f"{url}/metrics")
        self.text = response.raise_for_status().text
        families = text_string_to_metric_families(self.text)
        self.samples = [sample for family in families for sample in family.samples]

    def __call__(self, name, **labels):
        """The sum of the series that have these labels, or None if there are none."""
        values = [
            sample.value
            for sample in self.samples
            if sample.name == f"bolso_{name}" and labels.items() <= sample.labels.items()
        ]
        return sum(values) if values else None

    def values_of(self, label):
        return {sample.labels[label] for sample in self.samples if label in sample.labels}
