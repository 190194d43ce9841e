"""The cache in front of an MCP server."""
