"""The cache plugin, under the name that a gateway finds in its working folder."""
