"""The home, in a folder or a bucket: its builds, evidence, change log, published files and views."""
