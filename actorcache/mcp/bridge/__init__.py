"""The bridge: stdio to the client, and streamable HTTP to the server."""
