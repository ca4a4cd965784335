"""Folders that diffusers saves. A pipeline's index can name any class, so only fixed classes are ever loaded."""
