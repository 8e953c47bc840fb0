"""The table and the figure that go in a paper."""
