apiVersion: v2
name: bolso
description: Bolso's API, worker and migration, against a Citus or PostgreSQL that you run
type: application
version: 0.5.0
appVersion: "0.5.0"
kubeVersion: ">=1.27.0-0"
