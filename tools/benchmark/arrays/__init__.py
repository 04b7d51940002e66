"""The array programs of VeCT's Table 1, with only the secret named."""
