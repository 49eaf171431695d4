"""Export folders: choosing the model, writing the folder, and loading it."""
