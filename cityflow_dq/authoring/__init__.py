"""Help with writing a contract: draft one from data, and lint one."""
