"""The ASGI server. Only a process that serves an ASGI application imports it."""
