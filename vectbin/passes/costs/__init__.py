"""The cost model: what each form of a site takes, in cycles."""
