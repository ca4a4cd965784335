"""The science: arrays in, scores and a verdict out. It knows no HTTP, database, queue or file format."""
