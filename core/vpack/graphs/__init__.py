"""The graphs: their signatures, and the traceable modules that compute them."""
