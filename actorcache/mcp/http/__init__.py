"""The proxy between streamable HTTP clients and one server."""
