"""Decoding, encoding and showing single images."""
