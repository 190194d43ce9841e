"""One module for each agent framework. Each needs the package extra of the same name."""
