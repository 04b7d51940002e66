"""The stand-ins for block functions and string instructions."""
