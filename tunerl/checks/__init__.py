"""The checks that run before a search: of the env, of the config's compatibility with it, and of the machine."""
