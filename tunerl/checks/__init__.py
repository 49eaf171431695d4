"""All that runs before a search: the env, compatibility, the machine."""
