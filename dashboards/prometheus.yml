# Scrapes the runs that targets.json lists, and evaluates the alerts. scripts/dashboards starts Prometheus with it.
global:
  scrape_interval: 1s
  evaluation_interval: 1s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: baton
    file_sd_configs:
      - files: [targets.json]
