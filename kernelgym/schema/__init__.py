"""The frozen, versioned records that every stage speaks. Nothing here imports torch."""
