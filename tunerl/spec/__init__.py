"""Loads a YAML file or a dict into a typed `Spec`, and turns a `Spec` into the configs of its trials."""
