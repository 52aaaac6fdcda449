"""Change detection: two epochs → offset → matched objects → a layer of changes. `comparison.py` has the flow."""
