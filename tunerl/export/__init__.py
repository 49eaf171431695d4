"""Export folders: choosing the model, and using one."""
