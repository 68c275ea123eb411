"""What an app gets beside the packages: names and documents, and the parts that plugins make their own from."""
