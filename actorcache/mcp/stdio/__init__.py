"""The proxy between a client's pipes and a server's."""
