"""The subcommands of `goldref`, and the arguments and output that they share."""
