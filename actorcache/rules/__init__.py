"""From a config and a call to a key and tags; what a result says, and how it is copied."""
