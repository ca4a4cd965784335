"""Gradient attribution: regress weights, or a change in them, on the candidates' gradients."""
