"""The config files of MCP clients, which `wrap` and `unwrap` edit."""
