"""The back end that all passes share."""
