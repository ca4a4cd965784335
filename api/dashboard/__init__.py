"""Pages for a browser. They only read: their forms call the HTTP API."""
