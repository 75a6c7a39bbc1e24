"""Help with writing contracts: draft them from data, convert them from other formats, and lint them."""
