"""In the checkout, every run has the suite's options."""

pytest_plugins = ["goldref.tools.suite.options", "pytester"]
