"""torch.export archives, read and run without `torch.export.load`.

That loader unpickles weights and sample inputs, evaluates shape expressions, executes guard strings and loads
compiled code. Here the graph is parsed as JSON, weights are read as raw bytes, and an interpreter calls
allow-listed operators. Nothing else in the archive is opened, and no source code is generated.
"""
