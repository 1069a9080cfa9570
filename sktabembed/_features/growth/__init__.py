"""Extend a fitted encoder with what a later chunk of rows shows for the first time."""
