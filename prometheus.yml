# For compose.yaml. The router reports for the whole cluster.
scrape_configs:
  - job_name: shardine
    scrape_interval: 5s
    static_configs:
      - targets: ["router:9216"]
