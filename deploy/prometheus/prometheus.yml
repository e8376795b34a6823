# For `bolso dev`, or `bolso serve` on this machine. In production, list each server and worker.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  # The rule for a target that is down looks for jobs whose names begin with "bolso".
  - job_name: bolso-api
    static_configs:
      - targets: ["127.0.0.1:8000"]
  # With `bolso worker --metrics-port 8001`:
  # - job_name: bolso-worker
  #   static_configs:
  #     - targets: ["127.0.0.1:8001"]
