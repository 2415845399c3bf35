"""Rounds, profiles and the failure policy. They know subjects, and no kind of subject."""
