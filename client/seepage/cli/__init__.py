"""The `seepage` command."""
