"""Bundles: runs in one file, to be carried from one database to another."""
