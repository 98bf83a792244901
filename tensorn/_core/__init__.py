"""The compiled part of tensorn. Nothing here is public."""
