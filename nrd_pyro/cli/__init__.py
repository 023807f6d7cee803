"""The `nrd` command. Only `work` imports torch, and only once the arguments have passed."""
