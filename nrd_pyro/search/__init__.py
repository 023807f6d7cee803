"""The choice of structure, for any network that meets `protocol.Space`."""
