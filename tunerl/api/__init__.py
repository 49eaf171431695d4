"""The functions that `tunerl` exports. Each checks its input before it imports torch or Ray."""
