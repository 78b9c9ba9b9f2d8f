"""What an op is: its signature, sizes, conventions and cases."""
