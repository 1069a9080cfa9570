"""Preparing a model for later rows and for new groups."""
