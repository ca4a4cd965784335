"""Jagielski et al., How to Combine Membership-Inference Attacks on Multiple Updated Models, through the service."""
