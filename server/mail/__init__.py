"""Who is told what, in which words and form, and how it gets there: by mail or by webhook."""
