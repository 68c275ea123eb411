"""Hook specs, discovery, the default answers, and the `Language` facade that checks every answer."""
