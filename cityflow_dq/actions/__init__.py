"""What a person can do to a partition. Each action is one function, which commits one change."""
