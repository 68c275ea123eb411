"""Helpers for the formats of particular projects. No other part of vpack imports them."""
