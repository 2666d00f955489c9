"""Finding, fetching and reading the metrics of our monitor and of dcgm-exporter."""
