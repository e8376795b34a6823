"""A run of a suite.

`users`, `arrivals`, `traffic` and `terminal` run inside Locust, under gevent. The rest runs in the
referee, a process of its own that Locust's master starts. `protocol` is what passes between them.
"""
