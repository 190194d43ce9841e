"""The tasks around the core: the owner, which alone changes it, the ticker and the storage's."""
