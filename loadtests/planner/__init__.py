"""The capacity planner: measures what a request costs, and projects the size of a cluster."""
