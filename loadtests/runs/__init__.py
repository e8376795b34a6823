"""One run of a Locust suite.

`users`, `master`, `generator`, `traffic` and `sender` run inside Locust, under gevent. The rest
runs in the monitor, a separate process, so that measuring and checking never delay a request.
`messages` has what passes between the two.
"""
