"""The HTTP entry. It reads a request, calls the gateway, and writes the answer."""
