"""The Swift package. `source/` is the same for every model; the modules here write what varies."""
