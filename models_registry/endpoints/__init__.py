"""Black-box endpoints. Only the runner imports these."""
