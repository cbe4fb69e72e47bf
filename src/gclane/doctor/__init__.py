"""Checks of a box's set-up, and turning Git's own gc off."""
