"""The replacements. Each rule leaves the flags that its job wants, and may change any other."""
