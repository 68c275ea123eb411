"""What an app gets beside the packages: resource names, client documents and the Swift package."""
