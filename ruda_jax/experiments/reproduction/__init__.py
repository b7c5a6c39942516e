"""The paper's tables: what they need, running it, and the report."""
