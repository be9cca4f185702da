"""`--metrics`: Prometheus metrics and health checks over HTTP. Without the flag, none of this is imported."""
