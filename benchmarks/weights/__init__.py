"""White-box and federated attacks: their speed, their scale, and the papers' experiments."""
