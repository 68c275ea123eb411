"""The types that hooks and stages exchange. None of them loads NumPy or torch."""
