"""From one config and one seed to a trained agent. Needs no Ray."""
