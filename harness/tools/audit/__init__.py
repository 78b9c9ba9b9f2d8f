"""`goldref audit`: from a model that gives garbage to the op at fault."""
