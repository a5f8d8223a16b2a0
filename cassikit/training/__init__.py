"""Training any method, within a budget of minutes or steps."""
