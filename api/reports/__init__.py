"""A result as a page, and in the formats of other tools."""
