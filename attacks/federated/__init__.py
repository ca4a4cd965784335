"""Attacks on the rounds of a federated training, recorded or simulated."""
