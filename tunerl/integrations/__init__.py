"""Adapters for other tools: Tune's own parts and results, W&B and MLflow."""
