"""Reference models: what they train on, how they train, and what their answers say."""
