"""The tasks around the core: the owner, which alone changes it, and the ticker."""
