"""Membership and extraction for diffusion models, written once in terms of noise levels."""
