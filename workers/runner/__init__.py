"""The disposable child process. It holds no credentials, and cannot import the store."""
