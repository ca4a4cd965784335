"""The Seepage client: wire schemas, the SDK and the command line."""

__version__ = "0.1.0"
