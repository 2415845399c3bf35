"""The components that pages are made of. Users' text goes in as text, never as markup."""
