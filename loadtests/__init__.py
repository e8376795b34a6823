"""Load tools: Locust suites and the capacity planner, and benchmarks and fault drills."""
