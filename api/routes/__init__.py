"""One resource a file. A route authorises, calls one function and returns a schema."""
