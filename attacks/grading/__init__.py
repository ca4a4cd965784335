"""One evaluator for every attack, the controls, and the verdict."""
