# A job for each cluster, with every node as a target. The alerts need the job's name to start with "latchq".
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # The nodes of `latchq dev`.
  - job_name: latchq-dev
    static_configs:
      - targets: ["127.0.0.1:7400", "127.0.0.1:7401", "127.0.0.1:7402"]

  # A cluster with credentials. The paths start from this file's directory.
  - job_name: latchq
    scheme: https
    tls_config:
      ca_file: ca.pem
    authorization:
      credentials_file: prometheus.token
    static_configs:
      - targets: ["db1:7400", "db2:7400", "db3:7400"]
