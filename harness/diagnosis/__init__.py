"""From failures to their causes, each confirmed by further calls to the kernel."""
