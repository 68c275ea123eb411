"""What an app gets beside the packages: resource names and client documents."""
