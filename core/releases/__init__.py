"""Which torch builds a package index offers, and which one a typed name means."""
