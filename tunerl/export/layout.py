"""The files of an export folder, and the version of their format."""

EXPORT_FORMAT = 1
CONFIG_FILE = "config.yaml"
METRICS_FILE = "metrics.json"
README_FILE = "README.md"
