"""The runner's part in a diffusion model's audit."""
