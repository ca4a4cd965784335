"""Settings, tables, transactions and blobs."""
