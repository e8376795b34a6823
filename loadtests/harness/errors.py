class BenchmarkError(Exception):
    """A load tool could not do its job, or found that Bolso did something wrong."""
