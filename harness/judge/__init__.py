"""From a case to a verdict. Nothing here knows an op by name."""
