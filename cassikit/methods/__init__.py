"""From a spec to a module, with its weights."""
