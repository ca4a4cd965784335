"""One attack a file, found by `attacks.catalogue`.

The API reads these declarations and must start without torch, so a method imports torch inside the
function that uses it.
"""
