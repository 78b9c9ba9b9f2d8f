"""The adapters for other libraries, and `goldref survey`."""
