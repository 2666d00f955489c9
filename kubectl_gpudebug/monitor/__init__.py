"""The always-on DaemonSet: its manifests, metrics, dashboard and alerts."""
