"""From a registry's new version to a verdict on it, and from an ended job to its callbacks."""
