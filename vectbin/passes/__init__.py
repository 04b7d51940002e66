"""Passes that turn findings into stubs. Their scratch registers stay virtual until emission."""
