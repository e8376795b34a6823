"""Locustfiles. Each imports Locust, which patches the process for gevent."""
