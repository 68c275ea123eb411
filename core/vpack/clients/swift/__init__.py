"""The Swift package. The repository's `swift/` is the same for every model; the modules here write what varies."""
