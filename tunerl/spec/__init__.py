"""From a YAML file or a dict to a typed `Spec`, and from a `Spec` to the configs of its trials."""
