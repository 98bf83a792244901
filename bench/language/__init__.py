"""Quantised language models beside llama.cpp."""
